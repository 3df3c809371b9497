"""Heckman's and Boehmke's process: a duration is seen only where a probit selects it."""

from typing import Protocol

import numpy as np
from scipy import special

from bayescop.copulas.base import ABOVE, Copula
from bayescop.likelihoods.censoring import censor, draw_censoring
from bayescop.likelihoods.lifetimes import Selected
from bayescop.likelihoods.observations import Outcomes
from bayescop.likelihoods.pairs import Position, pair_terms, position_of
from bayescop.likelihoods.process import Fields
from bayescop.likelihoods.selected import SelectedProcess
from bayescop.margins.base import Law
from bayescop.ops import tape
from bayescop.ops.formula import Values
from bayescop.ops.special import log_from_logit
from bayescop.ops.tape import Node


class SelectionInputs(Protocol):
    def threshold(self, values: Values, rows: np.ndarray) -> Values:
        """The logit of the chance of not being selected."""

    def duration(self, values: Values, rows: np.ndarray) -> Law: ...

    def dependence(self, values: Values, rows: np.ndarray) -> tuple: ...


class SelectionProcess(SelectedProcess):
    """`outcomes` are those of the selected rows. In the fields, the others' are 0."""

    name = "Selection"

    def __init__(
        self,
        inputs: SelectionInputs,
        size: int,
        copula: Copula,
        is_selected: np.ndarray,
        outcomes: Outcomes,
        censor_time: np.ndarray | None,
    ) -> None:
        self.inputs, self.copula, self.is_selected = inputs, copula, is_selected
        self.rows, self.outcomes, self.censor_time = (np.flatnonzero(is_selected), outcomes, censor_time)
        super().__init__(size, self._fields(is_selected, outcomes.to_fields()), np.full(len(is_selected), 15))

    def _fields(self, is_selected: np.ndarray, durations: Fields) -> Fields:
        fields = {"selected": is_selected}
        for name, values in durations.items():
            fields[name] = np.zeros(is_selected.shape)
            fields[name][..., self.rows] = values
        return fields

    def terms(self, values: Node, units: np.ndarray, observed: Fields) -> Node:
        is_selected = observed["selected"][units] == 1
        inside, outside = np.flatnonzero(is_selected), np.flatnonzero(~is_selected)
        threshold, rows = self.inputs.threshold(values, units), units[inside]
        outcomes = Outcomes.from_fields({name: field[rows] for name, field in observed.items()})
        position, log_density = position_of(self.inputs.duration(values, rows), outcomes)
        selection = Position.on_side(ABOVE, threshold[inside])
        joint = pair_terms(self.copula, self.inputs.dependence(values, rows), selection, position)
        parts = [(inside, joint + log_density), (outside, log_from_logit(threshold[outside]))]
        return tape.scatter(len(units), parts)

    def lifetime(self, values: np.ndarray, rows: np.ndarray | None = None) -> Selected:
        rows = self.rows if rows is None else rows
        law, parameters = self.inputs.duration(values, rows), self.inputs.dependence(values, rows)
        return Selected(law, self.copula, parameters, self.inputs.threshold(values, rows), ABOVE)

    def _chance(self, values: np.ndarray) -> np.ndarray:
        return special.expit(-self.inputs.threshold(values, np.arange(len(self.is_selected))))

    def draw(self, values: np.ndarray, rng: np.random.Generator) -> Fields:
        """Durations of the rows selected in the data, and selections drawn apart from them."""
        chance = self._chance(values)
        return self._fields(rng.random(chance.shape) < chance, self.draw_durations(values, rng)._asdict())

    def chances(self, values: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        """Each row is a choice between being selected and not."""
        chance, count = self._chance(values), len(self.is_selected)
        is_selected = np.vstack([self.is_selected, rng.random(chance.shape) < chance])
        chosen = np.arange(count) + count * ~is_selected
        mean = chance.mean(axis=0)
        return np.concatenate([mean, 1 - mean]), np.ones(2 * count), chosen[0], chosen[1:]

    def draw_jointly(
        self, values: np.ndarray, limits: np.ndarray | None, rng: np.random.Generator
    ) -> tuple[np.ndarray, Outcomes]:
        """For one vector of values, the selected rows and their durations. `limits` censor any row."""
        rows = np.flatnonzero(rng.random(len(self.is_selected)) < self._chance(values[None])[0])
        time = self.lifetime(values[None], rows).time_at(-rng.standard_exponential((1, len(rows))))[0]
        if limits is None:
            drawn = draw_censoring(self.outcomes.upper, self.outcomes.cause == 0, 1, rng)[0]
            limits = rng.choice(drawn, len(self.is_selected))
        return rows, censor(time, np.ones(len(rows), int), limits[rows], np.zeros(len(rows)))
