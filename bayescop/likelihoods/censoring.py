"""Censoring and delayed entry in replicates."""

from collections.abc import Callable

import numpy as np

from bayescop.errors import InputError
from bayescop.likelihoods.observations import Outcomes


def kaplan_meier(
    time: np.ndarray, ended: np.ndarray, entry: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The distinct times, the number at risk at each, and the survival just after each."""
    times, position, counts = np.unique(time, return_inverse=True, return_counts=True)
    at_risk = np.cumsum(counts[::-1])[::-1]
    if entry is not None:
        at_risk = at_risk - (len(entry) - np.searchsorted(np.sort(entry), times))
    hazard = np.bincount(position, ended, len(times)) / np.maximum(at_risk, 1)
    return times, at_risk, np.cumprod(1 - hazard)


def draw_censoring(
    time: np.ndarray,
    censored: np.ndarray,
    count: int,
    rng: np.random.Generator,
    entry: np.ndarray | None = None,
) -> np.ndarray:
    """`count` rows of censoring times: the seen one, or one later from the reverse Kaplan-Meier curve."""
    times, _, uncensored = kaplan_meier(time, censored, entry)
    reached = np.concatenate([[1.0], uncensored])[np.searchsorted(times, time)]
    later = np.searchsorted(-uncensored, -reached * rng.random((count, len(time))))
    return np.where(censored, time, np.append(times, np.inf)[later])


def censoring_times(
    observed: Outcomes, known: np.ndarray | None, count: int, rng: np.random.Generator
) -> np.ndarray:
    if known is not None:
        return np.broadcast_to(known, (count, len(known)))
    return draw_censoring(observed.upper, observed.cause == 0, count, rng, observed.entry)


def censor(time: np.ndarray, cause: np.ndarray, limit: np.ndarray, entry: np.ndarray) -> Outcomes:
    seen = np.minimum(time, limit)
    return Outcomes(seen, np.where(time < limit, cause, 0), seen, np.broadcast_to(entry, seen.shape))


def until_seen(redraw: Callable[[np.ndarray], np.ndarray], count: int) -> None:
    """Draw units again until each lasts to its entry. `redraw(units)` says which of them did."""
    waiting = np.arange(count)
    for _ in range(20_000):
        waiting = waiting[~redraw(waiting)]
        if len(waiting) == 0:
            return
    raise InputError("With these parameters some units almost never last until their entry time.")
