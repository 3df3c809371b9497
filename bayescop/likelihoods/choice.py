"""Fukumoto's process: a conditional-logit choice, and a duration that depends on it."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Protocol

import numpy as np

from bayescop.copulas.base import ABOVE, BELOW, Copula
from bayescop.likelihoods.censoring import until_seen
from bayescop.likelihoods.lifetimes import Selected
from bayescop.likelihoods.logit import ChoiceSets
from bayescop.likelihoods.observations import Groups, Outcomes
from bayescop.likelihoods.pairs import Position, pair_terms, position_of
from bayescop.likelihoods.process import Fields
from bayescop.likelihoods.selected import SelectedProcess
from bayescop.margins.base import Law
from bayescop.ops.formula import Values
from bayescop.ops.program import Block, Program
from bayescop.ops.segments import ranks_in, segment_logsumexp
from bayescop.ops.special import logit_from_log
from bayescop.ops.tape import Node, Tape


class ChoiceInputs(Protocol):
    """How the parameters give the process what it needs."""

    def utility(self, values: Values, rows: np.ndarray) -> Values: ...

    def duration(self, values: Values, sets: np.ndarray) -> Law:
        """Of the alternative that was chosen in the data."""

    def duration_if_chosen(self, values: Values, rows: np.ndarray) -> Law: ...

    def dependence(self, values: Values, sets: np.ndarray) -> tuple: ...

    def dependence_if_chosen(self, values: Values, rows: np.ndarray) -> tuple: ...


class ChoiceProcess(SelectedProcess):
    """The field `choice` counts from 0 within each set, in the order of its rows."""

    name = "ChoiceDuration"

    def __init__(
        self,
        inputs: ChoiceInputs,
        size: int,
        copula: Copula,
        groups: Groups,
        sets: ChoiceSets,
        chosen: np.ndarray,
        outcomes: Outcomes,
        censor_time: np.ndarray | None,
    ) -> None:
        choice = ranks_in(groups.sizes)[np.argsort(groups.order)[chosen]]
        super().__init__(size, {"choice": choice, **outcomes.to_fields()}, np.diff(sets.starts) + 10)
        self.inputs, self.copula, self.groups, self.sets = inputs, copula, groups, sets
        self.chosen, self.outcomes, self.censor_time = chosen, outcomes, censor_time

    def terms(self, values: Node, units: np.ndarray, observed: Fields) -> Node:
        """Equations 5 and 6: being chosen is U ≤ u, and the duration is V = F(t) or V > F(t)."""
        observed = {name: field[units] for name, field in observed.items()}
        outcomes = Outcomes.from_fields(observed)
        chosen = self.groups.order[self.groups.starts[units] + observed["choice"].astype(int)]
        odds = self.sets.log_odds(partial(self.inputs.utility, values), units, chosen)
        position, log_density = position_of(self.inputs.duration(values, units), outcomes)
        parameters = self.inputs.dependence(values, units)
        terms = pair_terms(self.copula, parameters, Position.on_side(BELOW, odds), position)
        late = np.flatnonzero(outcomes.entry)
        if len(late):
            seen = self._log_chance_seen(values, units[late], outcomes.entry[late])
            terms.add_at(late, -seen)
        return terms + log_density

    def _log_chance_seen(self, values: Node, sets: np.ndarray, entry: np.ndarray) -> Node:
        """That whichever alternative is chosen lasts until `entry`."""
        log_u, entries, sizes = self.sets.log_probabilities(partial(self.inputs.utility, values), sets)
        owner = np.repeat(np.arange(len(sets)), sizes)
        v = self.inputs.duration_if_chosen(values, self.sets.rows[entries]).logit_cdf(np.log(entry)[owner])
        parameters = self.inputs.dependence_if_chosen(values, self.sets.rows[entries])
        lasting = self.copula.log_quadrant(logit_from_log(log_u), v, parameters, BELOW, ABOVE)
        return segment_logsumexp(lasting + np.log(self.sets.counts[entries]), sizes)

    def _for_all_sets(self, vector: Callable[[Callable, np.ndarray], Node]) -> Program:
        def block(sets: np.ndarray) -> Block:
            return Block(Tape(lambda x: vector(partial(self.inputs.utility, x), sets), self.size))

        return Program([block(sets) for sets in self.batches(np.arange(len(self.groups)))])

    @cached_property
    def _odds_program(self) -> Program:
        return self._for_all_sets(lambda of, sets: self.sets.log_odds(of, sets, self.chosen[sets]))

    @cached_property
    def _probability_program(self) -> Program:
        return self._for_all_sets(lambda of, sets: self.sets.log_probabilities(of, sets)[0])

    def log_odds(self, values: np.ndarray) -> np.ndarray:
        """Of the alternatives that were chosen in the data."""
        return self._odds_program.terms(values)

    def log_probabilities(self, values: np.ndarray) -> np.ndarray:
        """Of one alternative of each entry of `sets`."""
        return self._probability_program.terms(values)

    def lifetime(self, values: np.ndarray) -> Selected:
        """Each duration, given the choice that was made in the data."""
        sets = np.arange(len(self.groups))
        law, parameters = self.inputs.duration(values, sets), self.inputs.dependence(values, sets)
        return Selected(law, self.copula, parameters, self.log_odds(values))

    def draw(self, values: np.ndarray, rng: np.random.Generator) -> Fields:
        """Durations given the observed choices, and choices drawn apart from them."""
        choice = np.array([self._draw_choices(x, rng) for x in self.log_probabilities(values)])
        return {"choice": choice, **self.draw_durations(values, rng)._asdict()}

    def chances(self, values: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        log_u = self.log_probabilities(values)
        firsts = self.groups.starts[:-1]
        drawn = [self.groups.order[firsts + self._draw_choices(x, rng)] for x in log_u]
        chosen = self.sets.entry_of[np.array([self.chosen, *drawn])]
        return np.exp(log_u).mean(axis=0), self.sets.counts, chosen[0], chosen[1:]

    def draw_jointly(self, values: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, Outcomes]:
        """For one vector of values, the chosen rows, and then those alternatives' durations."""
        values, count = values[None], len(self.groups)
        log_u = self.log_probabilities(values)[0]
        rows, time = np.zeros(count, int), np.zeros(count)

        def redraw(waiting: np.ndarray) -> np.ndarray:
            choices = self._draw_choices(log_u, rng)
            rows[waiting] = self.groups.order[self.groups.starts[:-1] + choices][waiting]
            lifetime = Selected(
                self.inputs.duration_if_chosen(values, rows[waiting]),
                self.copula,
                self.inputs.dependence_if_chosen(values, rows[waiting]),
                logit_from_log(log_u[self.sets.entry_of[rows[waiting]]]),
            )
            time[waiting] = lifetime.time_at(-rng.standard_exponential((1, len(waiting))))[0]
            return time[waiting] > self.outcomes.entry[waiting]

        until_seen(redraw, count)
        return rows, Outcomes(*(field[0] for field in self.censored(time[None], rng)))

    def _draw_choices(self, log_probabilities: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        cumulative = np.cumsum(np.exp(log_probabilities)[self.sets.entry_of[self.groups.order]])
        targets = np.arange(len(self.groups)) + rng.random(len(self.groups))
        starts = self.groups.starts
        return np.clip(np.searchsorted(cumulative, targets), starts[:-1], starts[1:] - 1) - starts[:-1]
