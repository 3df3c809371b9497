"""Find the posterior's modes along θ, and cut the space at the valleys between them."""

from itertools import pairwise
from math import inf
from typing import NamedTuple

import numpy as np

from bayescop.inference import optimise, pooling
from bayescop.inference.target import UNIT_INTERVAL, Target

SHALLOW = 1.0  # NUTS crosses a valley of this depth in log density by itself
NEGLIGIBLE = np.log(1e-4)


class Mode(NamedTuple):
    """A target confined to one mode, with the centre and factor that whiten it."""

    target: Target
    centre: np.ndarray
    factor: np.ndarray | None
    log_mass: float  # Laplace's, which is good enough only to rule a mode out


def _polish(target: Target, start: np.ndarray) -> Mode:
    function = target.value_and_gradient
    peak = optimise.summit(function, start, target.free)
    if target.dimension > optimise.LARGEST_DENSE:
        return Mode(target, peak.point, None, peak.value)
    factor = pooling.whitening_factor(target, optimise.curvature(function, peak.point))
    return Mode(target, peak.point, factor, peak.value + np.linalg.slogdet(factor)[1])


def _separate_peaks(heights: np.ndarray) -> list[int]:
    kept: list[int] = []
    for peak in optimise.local_maxima(heights):
        if kept and heights[kept[-1] : peak].min() > heights[[kept[-1], peak]].min() - SHALLOW:
            kept[-1] = max(kept[-1], peak, key=heights.__getitem__)
        else:
            kept.append(peak)
    return kept


def find_modes(target: Target) -> list[Mode]:
    target, first = pooling.settle_spreads(target, optimise.first_peak(target))
    if target.theta_index is None:
        return [_polish(target, first.point)]
    peaks = optimise.profile(target, first, target.free[target.free != target.theta_index])
    # On the unit interval, rather than its logit, a pile-up at a bound shows as a peak.
    heights = np.array([peak.value for peak in peaks]) - UNIT_INTERVAL.log_slope(optimise.SCAN)

    def polished(tops: list[int]) -> list[Mode]:
        valleys = (optimise.SCAN[a + np.argmin(heights[a:b])] for a, b in pairwise(tops))
        parts = [target.within(*window) for window in pairwise([-inf, *valleys, inf])]
        return [_polish(x, x.confined(peaks[top].point)) for x, top in zip(parts, tops, strict=True)]

    tops = _separate_peaks(heights)
    modes = polished(tops)
    largest = max(mode.log_mass for mode in modes)
    kept = [top for top, x in zip(tops, modes, strict=True) if x.log_mass > largest + NEGLIGIBLE]
    return modes if kept == tops else polished(kept)
