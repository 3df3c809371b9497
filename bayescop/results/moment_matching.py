"""Importance weighted moment matching (Paananen, Piironen, Bürkner and Vehtari 2021)."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from arviz_stats.base import array_stats
from scipy import special

type LogDensity = Callable[[np.ndarray], np.ndarray]
MOST_STEPS = 10


def smoothed_weights(log_ratios: np.ndarray) -> tuple[np.ndarray, float]:
    """Normalised log weights by Pareto smoothing, and k."""
    log_ratios = np.nan_to_num(log_ratios, nan=-1e300, neginf=-1e300)
    if np.ptp(log_ratios) < 1e-9:  # the unit's term does not depend on the parameters
        return np.full(len(log_ratios), -np.log(len(log_ratios))), 0.0
    try:
        with np.errstate(all="ignore"):
            log_weights, k = array_stats.psislw(-log_ratios)
    except ValueError:  # a tail of equal values has no Pareto fit
        return special.log_softmax(log_ratios), np.inf
    return log_weights, float(np.nan_to_num(k, nan=np.inf, posinf=np.inf))


class Affine(NamedTuple):
    matrix: np.ndarray
    shift: np.ndarray

    def __call__(self, points: np.ndarray) -> np.ndarray:
        return points @ self.matrix.T + self.shift


def _moves(points: np.ndarray, weights: np.ndarray) -> Iterator[Affine]:
    """Maps that match the weighted mean, then also the variances, then also the covariance."""
    mean, wanted = points.mean(axis=0), weights @ points

    def about_mean(matrix: np.ndarray) -> Affine:
        return Affine(matrix, wanted - matrix @ mean)

    yield about_mean(np.eye(len(mean)))
    if 1 / np.sum(weights**2) > 2:
        yield about_mean(np.diag(np.sqrt(weights @ (points - wanted) ** 2) / points.std(axis=0)))
    if 1 / np.sum(weights**2) > 2 * len(mean):
        have, want = (np.atleast_2d(np.cov(points.T, aweights=w)) for w in (None, weights))
        yield about_mean(np.linalg.cholesky(want) @ np.linalg.inv(np.linalg.cholesky(have)))


def match_moments(
    points: np.ndarray, log_posterior: np.ndarray, posterior: LogDensity, unit: LogDensity, good_k: float
) -> tuple[float, float]:
    """The left-out unit's log predictive density, and the Pareto k that was reached."""
    log_weights, k = smoothed_weights(-unit(points))
    total = Affine(np.eye(points.shape[1]), np.zeros(points.shape[1]))
    moved, moved_posterior = points, log_posterior
    for _ in range(MOST_STEPS):
        for move in _moves(moved, np.exp(log_weights)):
            trial = move(moved)
            trial_posterior = posterior(trial)
            trial_weights, trial_k = smoothed_weights(trial_posterior - unit(trial) - log_posterior)
            if trial_k < k:
                moved, moved_posterior, log_weights, k = (trial, trial_posterior, trial_weights, trial_k)
                total = Affine(move.matrix @ total.matrix, move(total.shift))
                break
        else:
            break
        if k <= good_k:
            break
    # Move only half of the draws, so that the sample covers the full posterior too.
    half = len(points) // 2
    mixed = np.concatenate([moved[:half], points[half:]])
    undone = np.linalg.solve(total.matrix, (points[half:] - total.shift).T).T
    as_drawn = np.concatenate([moved_posterior[:half], log_posterior[half:]])
    as_moved = np.concatenate([log_posterior[:half], posterior(undone)]) - np.linalg.slogdet(total.matrix)[1]
    log_likelihood = np.nan_to_num(unit(mixed), nan=-1e300, neginf=-1e300)
    log_proposal = np.logaddexp(*np.nan_to_num([as_drawn, as_moved], nan=-np.inf, neginf=-np.inf))
    log_weights, _ = smoothed_weights(as_drawn - log_likelihood - log_proposal)
    return float(np.logaddexp.reduce(log_weights + log_likelihood)), k
