"""Spells in sequence, until a unit's window of observation closes or a terminal cause strikes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayescop.likelihoods.censoring import censor, draw_censoring
from bayescop.likelihoods.lifetimes import CompetingRisks
from bayescop.likelihoods.observations import Groups, Outcomes, Sample

MOST_SPELLS = 300  # or the observed number if larger: a frail unit could otherwise go on for ever


@dataclass(frozen=True)
class FollowUp:
    groups: Groups
    outcomes: Outcomes
    terminal: Sequence[int] = ()
    windows: np.ndarray | None = None

    def _limits(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Each unit's window in each replicate, and its largest number of spells."""
        groups, outcomes = self.groups, self.outcomes
        last = outcomes.cause[groups.last_rows]
        # A record that just stops after an ordinary event was cut at that number of spells.
        most = np.where(
            np.isin(last, [0, *self.terminal]), max(MOST_SPELLS, groups.sizes.max()), groups.sizes
        )
        if self.windows is not None:
            return np.tile(self.windows, (count, 1)), np.full(len(groups), most.max(initial=MOST_SPELLS))
        watched = np.bincount(groups.codes, outcomes.typical - outcomes.entry)
        windows = draw_censoring(watched, last == 0, count, rng)
        return np.where(np.isinf(windows) & (last == 0).any(), watched.max(), windows), most

    def draw(self, process: Any, values: np.ndarray, rng: np.random.Generator) -> Sample:
        """Spells of a `SpellProcess`, in order of draw, unit and time.

        A spell beyond a unit's observed ones has the covariates of its last.
        """
        groups, (left, most) = self.groups, self._limits(len(values), rng)
        theta, risks = process.theta(values), process.lifetime(values).risks
        log_frailty, first_levels = process.draw_levels(values, rng)
        draws, units = (index.ravel() for index in np.indices(left.shape))
        found = []
        for step in range(most.max()):
            rows = groups.order[groups.starts[units] + np.minimum(step, groups.sizes[units] - 1)]
            entry = self.outcomes.entry[rows] * (step == 0)
            level = (
                process.level(log_frailty[draws, units], theta[draws, units], rng)
                if step
                else first_levels[draws, rows]
            )
            lifetime = CompetingRisks([risk.at_cells(draws, rows) for risk in risks])
            time = lifetime.time_at(level)
            spells = censor(time, lifetime.draw_causes(time, rng), entry + left[draws, units], entry)
            found.append((draws, units, rows, *spells))
            left[draws, units] -= spells.time - entry
            goes_on = ~np.isin(spells.cause, [0, *self.terminal]) & (step + 1 < most[units])
            draws, units = draws[goes_on], units[goes_on]
            if len(draws) == 0:
                break
        draws, units, rows, *fields = map(np.concatenate, zip(*found, strict=True))
        order = np.lexsort((units, draws))
        return Sample(draws[order], rows[order], Outcomes(*fields).take(order))
