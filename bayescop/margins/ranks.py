"""The empirical margin, for a fit of the copula alone."""

from typing import Self

import numpy as np
from scipy import special

from bayescop.margins.base import Margin
from bayescop.ops.formula import Formula, Values

_unchanged = Formula(lambda x, eta: x, name="unchanged")


class Ranks(Margin):
    """Its own scale is the logit of the empirical CDF. Tied values share the interval of their
    ranks, and the likelihood is the copula's mass over it; any other value is at its mid-rank."""

    name = "ranks"
    has_predictor = False
    ordered = np.zeros(0)

    def fitted_to(self, outcomes: np.ndarray) -> Self:
        fitted = type(self)()
        fitted.ordered = np.sort(outcomes)
        return fitted

    def own_scale(self, outcomes: np.ndarray) -> np.ndarray:
        return special.logit(np.searchsorted(self.ordered, outcomes, "right") / len(self.ordered))

    def cell(self, outcomes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        below, through = (np.searchsorted(self.ordered, outcomes, side) for side in ("left", "right"))
        half = np.where(through - below == 1, 0.5, 0)
        return special.logit((below + half) / len(self.ordered)), special.logit(
            (through - half) / len(self.ordered)
        )

    def from_own_scale(self, x: np.ndarray) -> np.ndarray:
        return np.take(self.ordered, (special.expit(x) * len(self.ordered)).astype(int), mode="clip")

    def logit_cdf(self, x: Values, eta: Values, *parameters: Values) -> Values:
        return _unchanged(x, eta)

    def log_density(self, x: Values, eta: Values, *parameters: Values) -> Values:
        return _unchanged(0.0, eta)
