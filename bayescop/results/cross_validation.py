"""Leave-one-unit-out by PSIS with repairs, and grouped k-fold."""

from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from bayescop.errors import FitError, InputError
from bayescop.inference import bridge
from bayescop.inference.nuts import Settings
from bayescop.inference.optimise import single_threaded_blas
from bayescop.inference.sampling import sample
from bayescop.inference.target import Target
from bayescop.ops.program import Program
from bayescop.results import elpd
from bayescop.results.moment_matching import match_moments, smoothed_weights
from bayescop.results.protocol import Fittable
from bayescop.tasks import run_tasks, seed_for

MOST_MATCHED = 100  # units a fit; each costs several passes over all draws and data


def held_out_terms(
    model: Fittable, units: np.ndarray, settings: Settings, seed: int
) -> tuple[np.ndarray, bool]:
    """These units' log-likelihood by draw, after a refit without them; and whether it converged."""
    kept = np.setdiff1d(np.arange(len(model.units)), units)
    trained = model.trained_on(kept)
    target = Target(trained.space, trained.process.blocks_for(kept))
    draws = sample(target, replace(settings, progressbar=False), np.random.default_rng(seed))
    values = draws.values.reshape(-1, model.space.size)
    converged = not any(mode.diagnostics.shortfall for mode in draws.modes)
    return np.hstack(list(elpd.unit_terms(trained, values, units))), converged


class LeaveOneOut:
    """Each unit's term, which `match_moments` and `refit` improve where Pareto k is high."""

    def __init__(
        self, model: Fittable, values: np.ndarray, chunks: Iterator[np.ndarray], settings: Settings, seed: int
    ) -> None:
        self._model, self._values, self._settings, self._seed = model, values, settings, seed
        rows = [row for terms in chunks for row in map(self._by_psis, np.ascontiguousarray(terms.T))]
        self.plain = pd.DataFrame(rows, model.units, ["elpd", "lpd", "k"]).assign(method="PSIS")
        self.plain["unreliable"] = ~(self.plain.k <= elpd.good_k(len(values)))
        self.terms = self.plain.copy()
        self.refits: list[int] = []
        self._matched = False

    @staticmethod
    def _by_psis(terms: np.ndarray) -> tuple[float, float, float]:
        """Run once a unit, where SciPy's logsumexp would cost as much as the smoothing."""
        log_weights, k = smoothed_weights(-terms)
        largest, weighted = terms.max(), log_weights + terms
        top = weighted.max()
        lpd = largest + np.log(np.exp(terms - largest).mean())
        return top + np.log(np.exp(weighted - top).sum()), lpd, k

    @property
    def doubts(self) -> pd.Series:
        """For each unit (by position) still worth a refit, about how far off its term could be."""
        terms = self.terms.reset_index(drop=True)
        terms = terms[terms.unreliable].drop(self.refits, errors="ignore")
        return (
            ((terms.lpd - terms.elpd).abs() * terms.k.clip(upper=2))
            .fillna(np.inf)
            .sort_values(ascending=False)
        )

    def match_moments(self) -> None:
        units = [] if self._matched else self.doubts.index[:MOST_MATCHED].tolist()
        if not units:
            return
        space, limit = self._model.space, elpd.good_k(len(self._values))
        posterior = Target(space, self._model.process.blocks).density
        points = space.unconstrain(self._values)
        log_posterior = posterior.totals(points)
        with single_threaded_blas(), np.errstate(all="ignore"):
            for unit in units:
                own = Target(space, self._model.process.blocks_for(np.array([unit])), with_prior=False)
                value, k = match_moments(points, log_posterior, posterior.totals, own.density.totals, limit)
                if k <= limit and np.isfinite(value):
                    self._set(unit, elpd=value, k=k, method="moment matching", unreliable=False)
        self._matched = True

    def refit(self, unit: int) -> None:
        self.refits.append(unit)
        units = np.array([unit])
        try:
            terms, converged = held_out_terms(self._model, units, self._settings, seed_for(self._seed, unit))
        except FitError:
            return
        value = elpd.log_mean_exp(terms)[0]
        if not self._model.is_two_step:
            # A long unit's likelihood peaks far out in the refit, so bridge to the full posterior.
            in_full = Program(self._model.process.blocks_for(units)).totals(self._values)
            value = bridge.log_ratio(in_full, terms[:, 0])[0]
        self._set(unit, elpd=value, k=0.0, method="refit", unreliable=not converged)

    def _set(self, unit: int, **columns: object) -> None:
        for name, value in columns.items():
            self.terms.iloc[unit, self.terms.columns.get_loc(name)] = value

    def result(self, repaired: bool = True) -> elpd.Elpd:
        return elpd.summarise(elpd.Elpd, self.terms if repaired else self.plain, len(self._values))


def k_fold(
    model: Fittable,
    lpd: np.ndarray,
    folds: int,
    settings: Settings,
    fold_seed: int,
    seed: int,
    executor: Executor | None,
) -> elpd.KFold:
    count = len(model.units)
    if not 2 <= folds <= count:
        raise InputError(f"The number of folds must be from 2 to the {count} units, not {folds}.")
    fold_of = np.random.default_rng(fold_seed).permutation(count) % folds
    members = [np.flatnonzero(fold_of == fold) for fold in range(folds)]
    tasks = {
        fold: partial(_fold, model, units, settings, seed_for(seed, "fold", fold))
        for fold, units in enumerate(members)
    }
    values, unreliable = np.empty(count), np.empty(count, bool)
    for fold, result in run_tasks(tasks, executor, "Folds", settings.progressbar):
        values[members[fold]], unreliable[members[fold]] = result
    terms = {"elpd": values, "lpd": lpd, "method": "refit", "unreliable": unreliable}
    return elpd.summarise(elpd.KFold, pd.DataFrame(terms, model.units), settings.draws * settings.chains)


def _fold(model: Fittable, units: np.ndarray, settings: Settings, seed: int) -> tuple[np.ndarray, bool]:
    terms, converged = held_out_terms(model, units, settings, seed)
    return elpd.log_mean_exp(terms), not converged
