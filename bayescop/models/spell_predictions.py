"""What a `MultiSpell` model predicts for, at a user's covariates and after a unit's history."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from bayescop.data.covariates import Covariates
from bayescop.data.outcomes import read_durations
from bayescop.data.table import Table, listed
from bayescop.errors import InputError
from bayescop.likelihoods import histories
from bayescop.likelihoods.lifetimes import CompetingRisks, Lifetime
from bayescop.likelihoods.observations import Groups
from bayescop.models.frames import default_times
from bayescop.results.protocol import Scenario

if TYPE_CHECKING:
    from bayescop.models.multi_spell import MultiSpell


def _lifetime(model: MultiSpell, values: np.ndarray, matrices: Sequence[sparse.csr_array]) -> CompetingRisks:
    named = model.space.split(values)
    return CompetingRisks([model.durations.law(risk, named, x) for risk, x in enumerate(matrices)])


class _History:
    """From a fitted unit's id, or a frame of one unit's earlier spells."""

    def __init__(self, model: MultiSpell, history: Any) -> None:
        if not hasattr(history, "columns"):
            if np.ndim(history) or isinstance(history, Mapping) or history not in model.units:
                raise InputError(f"history={history!r} is not one of the units {listed(model.units)}.")
            history = model.data.iloc[model.groups.rows(np.array([model.units.get_loc(history)]))]
        table, unit, cause = Table(history), model.settings["unit"], model.settings["cause"]
        if unit in table.frame and table.raw(unit).nunique() > 1:
            raise InputError(f"history= takes one unit's spells, but {unit!r} has several.")
        ended = np.ones(len(table), int)
        if cause is not None:
            ended = np.array([model.cause_codes.get(label, -1) for label in table.labels(cause)])
            table.refuse(cause, ended < 0, "has an unknown cause", f"Use {listed(model.cause_codes, 20)}.")
        self.model, self.last = model, table.frame.filter(model.data.columns).iloc[-1]
        self.spells = read_durations(table, model.outcome_names[0], ended, model.settings["upper"])
        self.matrices = [design.of(table) for design in model.durations.designs]

    def next_spell(self, alone: Lifetime, values: np.ndarray, theta: np.ndarray, rows: int) -> Lifetime:
        earlier, mother = _lifetime(self.model, values, self.matrices), self.model.process.mother
        unit, log_sums = Groups.of(np.zeros(len(self.spells.time))), []
        for own in theta.T[..., None]:  # one for all rows, unless θ has covariates
            spells = histories.completed(earlier, mother, own, unit, self.spells, np.random.default_rng(0))
            log_sums.append(unit.logsumexp(histories.log_generators(earlier, mother, own, spells.time)))
        log_sum = np.broadcast_to(np.hstack(log_sums), (len(values), rows))
        return histories.NextSpell(alone, mother, theta, log_sum, np.sum(self.spells.cause > 0))


def scenario(model: MultiSpell, at: Any, average: bool, history: Any) -> Scenario:
    past = None if history is None else _History(model, history)
    covariates = Covariates(past.last if past and at is None else at, average, model.data)
    matrices = {design: covariates.matrix(design) for design in model.durations.designs}
    # θ's covariates are needed only by what uses θ, which then names any that are missing.
    joining = model.joining
    has_theta = joining.design is not None and all(name in covariates for name in joining.design.columns)
    rows, weights = covariates.distinct(
        *matrices.values(), *([joining.matrix_at(covariates)] if has_theta else [])
    )
    by_risk = [matrices[design][rows] for design in model.durations.designs]

    def theta(values: np.ndarray) -> np.ndarray:
        (value,) = joining.at(model.space.split(values), joining.matrix_at(covariates)[rows])
        return value + np.zeros((len(values), 1))

    def members(values: np.ndarray) -> Lifetime:
        alone = _lifetime(model, values, by_risk)
        return past.next_spell(alone, values, theta(values), len(rows)) if past else alone

    return Scenario(members, weights, covariates.labels, default_times(model.outcomes), model.risks, theta)
