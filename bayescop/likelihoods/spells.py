"""The process of multiple spells: a mother copula joins the survival functions of a unit's spells."""

from typing import Protocol

import numpy as np

from bayescop.copulas.archimedean import Archimedean
from bayescop.likelihoods.censoring import censor, censoring_times, until_seen
from bayescop.likelihoods.lifetimes import CompetingRisks
from bayescop.likelihoods.observations import Groups, Outcomes
from bayescop.likelihoods.process import Fields, Process
from bayescop.likelihoods.spell_terms import spell_terms
from bayescop.margins.base import Law
from bayescop.ops.formula import Values
from bayescop.ops.tape import Node


class SpellInputs(Protocol):
    """How the parameters give the process what it needs."""

    def laws(self, values: Values, rows: np.ndarray) -> list[Law]: ...

    def dependence(self, values: Values, units: np.ndarray) -> tuple: ...


class SpellProcess(Process):
    name = "MultiSpell"

    def __init__(
        self,
        inputs: SpellInputs,
        size: int,
        mother: Archimedean,
        groups: Groups,
        outcomes: Outcomes,
        censor_time: np.ndarray | None,
    ) -> None:
        super().__init__(size, outcomes.to_fields(), groups.sizes * (10 + 4 * outcomes.cause.max()))
        self.inputs, self.mother, self.groups = inputs, mother, groups
        self.outcomes, self.censor_time = outcomes, censor_time

    def terms(self, values: Node, units: np.ndarray, observed: Fields) -> Node:
        rows = self.groups.rows(units)
        spells = Outcomes.from_fields({name: field[rows] for name, field in observed.items()})
        (theta,) = self.inputs.dependence(values, units)
        return spell_terms(
            self.inputs.laws(values, rows), spells, self.groups.sizes[units], self.mother, theta
        )

    def theta(self, values: np.ndarray) -> np.ndarray:
        """By draw and unit."""
        (theta,) = self.inputs.dependence(values, np.arange(len(self.groups)))
        return np.broadcast_to(theta, (len(values), len(self.groups)))

    def lifetime(self, values: np.ndarray, rows: np.ndarray | None = None) -> CompetingRisks:
        """Of each spell, taken alone."""
        rows = np.arange(len(self.groups.codes)) if rows is None else rows
        return CompetingRisks(self.inputs.laws(values, rows))

    def draw_levels(
        self, values: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """The log of each unit's frailty, and of the survival at which each spell ends."""
        theta, codes, entry = self.theta(values), self.groups.codes, self.outcomes.entry
        at_entry = np.zeros((len(values), len(codes)))
        late = np.flatnonzero(entry)
        at_entry[:, late] = self.lifetime(values, late).log_survival(np.log(entry[late]))
        with np.errstate(divide="ignore"):
            spent = np.where(
                entry > 0, self.mother.log_generator(at_entry, theta[:, codes]), -np.inf
            )
        log_frailty = self._draw_frailty(theta, self.groups.logsumexp(spent), rng)
        return log_frailty, self.level(log_frailty[:, codes], theta[:, codes], rng, spent)

    def level(
        self,
        log_frailty: np.ndarray,
        theta: np.ndarray,
        rng: np.random.Generator,
        spent: Values = -np.inf,
    ) -> np.ndarray:
        """Given the frailty, φ(S) at a spell's end is exponential beyond the `spent` part."""
        log_time = np.log(rng.standard_exponential(log_frailty.shape)) - log_frailty
        return self.mother.log_inverse(np.logaddexp(spent, log_time), theta)

    def _draw_frailty(
        self, theta: np.ndarray, log_spent: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        log_frailty, flat = np.zeros(theta.size), theta.ravel()

        def redraw(units: np.ndarray) -> np.ndarray:
            log_frailty[units] = self.mother.draw_log_frailty(flat[units], rng)
            return (
                np.log(rng.standard_exponential(len(units)))
                > log_frailty[units] + log_spent.flat[units]
            )

        until_seen(redraw, theta.size)
        return log_frailty.reshape(theta.shape)

    def draw(self, values: np.ndarray, rng: np.random.Generator) -> Fields:
        """Each unit keeps its number of spells, and each spell has a censoring time of its own."""
        lifetime = self.lifetime(values)
        time = lifetime.time_at(self.draw_levels(values, rng)[1])
        limit = censoring_times(self.outcomes, self.censor_time, len(values), rng)
        return censor(time, lifetime.draw_causes(time, rng), limit, self.outcomes.entry)._asdict()
