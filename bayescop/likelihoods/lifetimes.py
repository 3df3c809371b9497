"""Distributions of one observed time, on arrays, from which predictions and draws follow."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bayescop.copulas.base import ABOVE, BELOW, Copula
from bayescop.margins.base import Law
from bayescop.ops import tape
from bayescop.ops.formula import Values
from bayescop.ops.numerical import solve_increasing
from bayescop.ops.special import log_from_logit

LOG_TIME_RANGE = 600.0


class Lifetime:
    """Methods take log times, which broadcast against (draws, rows)."""

    def log_survival(self, log_time: Values) -> Values:
        raise NotImplementedError

    def log_hazards(self, log_time: np.ndarray) -> np.ndarray:
        """With a leading axis of causes."""
        raise NotImplementedError

    def time_at(self, log_survival: np.ndarray) -> np.ndarray:
        """The time at which survival falls to each level, or infinity if it never does."""
        x = solve_increasing(lambda x: -self.log_survival(x), -log_survival, 0.0, LOG_TIME_RANGE)
        return np.where(x < LOG_TIME_RANGE - 1, np.exp(x), np.inf)

    def draw_causes(self, time: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        log_hazards = self.log_hazards(np.log(time))
        return 1 + np.argmax(log_hazards + rng.gumbel(size=log_hazards.shape), axis=0)


@dataclass(frozen=True)
class CompetingRisks(Lifetime):
    risks: Sequence[Law]

    def log_survival(self, log_time: Values) -> Values:
        return tape.add_up([risk.log_survival(log_time) for risk in self.risks])

    def log_hazards(self, log_time: np.ndarray) -> np.ndarray:
        return np.stack([risk.log_hazard(log_time) for risk in self.risks])


@dataclass(frozen=True)
class Selected(Lifetime):
    """A duration given that the copula's first variable is on one side of `logit`."""

    law: Law
    copula: Copula
    parameters: tuple
    logit: np.ndarray
    side: float = BELOW

    def log_survival(self, log_time: Values) -> Values:
        v = self.law.logit_cdf(log_time)
        joint = self.copula.log_quadrant(self.logit, v, self.parameters, self.side, ABOVE)
        return joint - log_from_logit(self.side * self.logit)

    def log_hazards(self, log_time: np.ndarray) -> np.ndarray:
        v = self.law.logit_cdf(log_time)
        ending = self.copula.log_conditional(self.logit, v, self.parameters, self.side)
        lasting = self.copula.log_quadrant(self.logit, v, self.parameters, self.side, ABOVE)
        return (self.law.log_density(log_time) + ending - lasting)[None]
