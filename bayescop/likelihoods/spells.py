"""The process of multiple spells: a mother copula joins the survival functions of a unit's spells."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from bayescop.copulas.archimedean import Archimedean
from bayescop.likelihoods import histories
from bayescop.likelihoods.censoring import censor, censoring_times, until_seen
from bayescop.likelihoods.follow_up import FollowUp
from bayescop.likelihoods.lifetimes import CompetingRisks
from bayescop.likelihoods.observations import Groups, Outcomes, Sample
from bayescop.likelihoods.process import Fields, Process, Scatter
from bayescop.likelihoods.residuals import WAVES, mean_waves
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
        censor_time: np.ndarray | None = None,
        follow_up: FollowUp | None = None,
    ) -> None:
        super().__init__(size, outcomes.to_fields(), groups.sizes * (10 + 4 * outcomes.cause.max()))
        self.inputs, self.mother, self.groups = inputs, mother, groups
        self.outcomes, self.censor_time, self.follow_up = outcomes, censor_time, follow_up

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

    def draw_levels(self, values: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The log of each unit's frailty, and of the survival at which each spell ends."""
        theta, codes = self.theta(values), self.groups.codes
        spent = histories.log_generators(
            self.lifetime(values), self.mother, theta[:, codes], self.outcomes.entry
        )
        log_frailty = self._draw_frailty(theta, self.groups.logsumexp(spent), rng)
        return log_frailty, self.level(log_frailty[:, codes], theta[:, codes], rng, spent)

    def level(
        self, log_frailty: np.ndarray, theta: np.ndarray, rng: np.random.Generator, spent: Values = -np.inf
    ) -> np.ndarray:
        """Given the frailty, φ(S) at a spell's end is exponential beyond the `spent` part."""
        log_time = np.log(rng.standard_exponential(log_frailty.shape)) - log_frailty
        return self.mother.log_inverse(np.logaddexp(spent, log_time), theta)

    def _draw_frailty(self, theta: np.ndarray, log_spent: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        log_frailty, flat = np.zeros(theta.size), theta.ravel()

        def redraw(units: np.ndarray) -> np.ndarray:
            log_frailty[units] = self.mother.draw_log_frailty(flat[units], rng)
            return np.log(rng.standard_exponential(len(units))) > log_frailty[units] + log_spent.flat[units]

        until_seen(redraw, theta.size)
        return log_frailty.reshape(theta.shape)

    def draw(self, values: np.ndarray, rng: np.random.Generator) -> Fields:
        """Each unit keeps its number of spells, and each spell has a censoring time of its own."""
        lifetime = self.lifetime(values)
        time = lifetime.time_at(self.draw_levels(values, rng)[1])
        limit = censoring_times(self.outcomes, self.censor_time, len(values), rng)
        return censor(time, lifetime.draw_causes(time, rng), limit, self.outcomes.entry)._asdict()

    def replicates(self, values: np.ndarray, rng: np.random.Generator) -> Sample:
        """As the data came about: until follow-up ends, or with a fixed number of spells."""
        if self.follow_up:
            return self.follow_up.draw(self, values, rng)
        return Sample.of(Outcomes(**self.draw(values, rng)), len(values))

    def _completed(self, values: np.ndarray, rng: np.random.Generator) -> Outcomes:
        return histories.completed(
            self.lifetime(values), self.mother, self.theta(values), self.groups, self.outcomes, rng
        )

    def samples(self, values: np.ndarray, rng: np.random.Generator, replicated: bool) -> list[Sample]:
        return [
            self.replicates(values, rng)
            if replicated
            else Sample.of(self._completed(values, rng), len(values))
        ]

    def residuals(self, values: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
        # Where spells are not a sequence, an order that came from their outcomes would bias these.
        codes = self.groups.codes
        groups = self.groups if self.follow_up else Groups.of(codes, rng.random(len(codes)))
        spells = self._completed(values, rng)
        return [
            histories.sequential_pit(
                self.lifetime(values), self.mother, self.theta(values), groups, spells, rng
            )
        ]

    def uniforms(self, values: np.ndarray, samples: Sequence[Sample]) -> list[np.ndarray]:
        draws, rows, spells = samples[0]
        lifetime = CompetingRisks([risk.at_cells(draws, rows) for risk in self.lifetime(values).risks])
        survival = np.exp(lifetime.log_survival_within(np.log(spells.time)))
        return [np.array([survival * (spells.cause > 0), survival])]

    def wave_products(self, values: np.ndarray, samples: Sequence[Sample]) -> np.ndarray:
        """Over all pairs of a unit's spells, with each spell counting once."""
        draws, rows, _ = samples[0]
        waves, count = mean_waves(self.uniforms(values, samples)[0]), len(values)
        owners = draws * len(self.groups) + self.groups.codes[rows]
        partners = np.bincount(owners)[owners] - 1
        others = np.array([np.bincount(owners, wave)[owners] - wave for wave in waves]) / np.maximum(
            partners, 1
        )
        sums = [np.bincount(draws, own * other, count) for own in waves for other in others]
        return (sums / np.maximum(np.bincount(draws, partners > 0, count), 1)).T.reshape(count, WAVES, WAVES)

    @property
    def copula(self) -> Archimedean:
        return self.mother

    def scatter(self, values: np.ndarray, rng: np.random.Generator) -> Scatter:
        """Each spell against the unit's next."""
        survival, order = (self.uniforms(values, self.samples(values, rng, False))[0][1], self.groups.order)
        is_pair = np.diff(self.groups.codes[order]) == 0
        first, second = order[:-1][is_pair], order[1:][is_pair]
        censored = (self.outcomes.cause[first] == 0) | (self.outcomes.cause[second] == 0)
        return (survival[first], survival[second], censored, ("S(time) of a spell", "S(time) of the next"))
