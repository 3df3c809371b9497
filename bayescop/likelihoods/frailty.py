"""The mean, over a unit's frailty Z, of the chance of its spells when some end within intervals.

    log E[ Z^d e^(-Zs) Π_j (1 - e^(-Z gap_j)) share_j(Z) ]

The family supplies a lattice of frailties with weights. The kernel walks along it, both ways from a
starting point, until the terms have died out, so each unit gets as many nodes as it needs.
"""

from functools import cache
from typing import Any, NamedTuple

import numba
import numpy as np
import pytensor.tensor as pt

from bayescop.copulas.archimedean import Archimedean
from bayescop.ops import machine, tape
from bayescop.ops.formula import Formula
from bayescop.ops.kernels import SIGNATURE
from bayescop.ops.machine import _call, pointer_to
from bayescop.ops.segments import segment_logsumexp, starts_of
from bayescop.ops.special import log1mexp_from_log, logaddexp
from bayescop.ops.tape import Node, Region

LANES = 16  # a stretch of the lattice has this many frailties, which are evaluated together
LONGEST_WALK = 4096  # stretches, after which a unit's term is NaN
REMEMBERED = 64  # stretches, for later units with the same θ and step
NEGLIGIBLE = 20.0  # how far a log term is below the largest

# Rows of a stretch, and the formulas that the kernel calls.
LOG_Z, LOG_Z_SLOPE, LOG_WEIGHT, LOG_WEIGHT_SLOPE, INDEX, KEY = range(6)
FRAILTY, WEIGHT, ENDING, EXP, LOG = range(5)

# Beyond e^600 nothing survives anyway, and products with it must stay finite.
_exp = Formula(lambda x: pt.exp(pt.minimum(x, 600.0)), name="finite_exp")
_log = Formula(lambda x: pt.log(x), name="log")
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"reassoc", "contract"}}
_inlined = numba.njit(forceinline=True, **_OPTIONS)


class Shares(NamedTuple):
    """share(Z) is the mean of `value` at a gap's points, under weights exp(log_weight - Zφ)."""

    counts: np.ndarray
    position: Node  # φ, in units of the gap
    log_weight: Node
    value: Node


def log_expectation(
    mother: Archimedean,
    theta: Node,
    orders: np.ndarray,
    log_s: Node,
    counts: np.ndarray,
    log_gaps: Node,
    shares: Shares | None,
) -> Node:
    """For units that each have a θ, an order d, an s and `counts` gaps. Shares default to 1."""
    record, units = log_s.tape, np.arange(len(counts))
    log_total = logaddexp(log_s, segment_logsumexp(log_gaps, counts))
    step, start = mother.frailty_lattice(log_total, orders + counts, theta)
    points, *at_points = shares or (np.zeros(len(log_gaps), int),)
    thetas = theta[units % len(theta)]
    inputs = tape.concatenate([thetas, log_s, log_gaps, *at_points])
    result = Node(record, record.allocate(len(units)), len(units))
    slopes = record.allocate(len(inputs), Region.SCRATCH)
    kernels = [formula.kernel((2,)) for formula in mother.frailty_formulas]
    kernels += [log1mexp_from_log.kernel((0,)), _exp.kernel(), _log.kernel()]
    addresses = record.keep(np.array([kernel.address for kernel in kernels]))
    layout = map(record.indices, (orders, starts_of(counts), starts_of(points)))
    vectors = (step.value, start.value, inputs.value, slopes, result.value)
    record.forward.append(
        (machine.KERNEL, _kernel().address, len(units), addresses, *layout, *vectors)
    )

    by_gap = np.repeat(units, counts)
    owners = np.concatenate([units, units, by_gap, np.tile(np.repeat(by_gap, points), 3)])
    pairs = map(record.indices, (np.arange(len(owners)), owners))
    record.backward.append(
        (machine.SPARSE, len(owners), inputs.adjoint, result.adjoint, *pairs, slopes)
    )
    return result


@cache
def _kernel() -> Any:
    return numba.cfunc(SIGNATURE, cache=True, **_OPTIONS)(_fill)


class _Inputs(NamedTuple):
    """Pointers to the kernel's inputs, or to the slopes in them."""

    theta: Any
    log_s: Any
    log_gap: Any
    position: Any
    log_weight: Any
    value: Any


class _Work(NamedTuple):
    """One call's memory. Arrays have a column for each lane."""

    kernels: Any
    words: Any
    stretches: Any
    term: Any  # the log terms, then the terms as fractions of the largest so far
    exposure: Any  # Z gap for each gap, then Zs
    factor: Any  # log(1 - e^(-Z gap)) for each gap, then log share
    factor_slope: Any  # in log Z, for each gap
    point_weight: Any
    sums: Any  # for each gap, of the points' weights, and of those times the values


def _fill(words: Any) -> None:
    """The kernel. Its words are those that `log_expectation` records."""
    units, orders = words[0], pointer_to(words[2], np.int32)
    gap_starts, point_starts = pointer_to(words[3], np.int32), pointer_to(words[4], np.int32)
    steps, starts = pointer_to(words[5], np.float64), pointer_to(words[6], np.float64)
    sizes = (units, gap_starts[units], point_starts[gap_starts[units]])
    inputs, slopes = _split(words[7], *sizes), _split(words[8], *sizes)
    numba.carray(slopes.theta, 2 * sizes[0] + sizes[1] + 3 * sizes[2])[:] = 0.0
    work = _allocate(words[1], units, gap_starts, point_starts)
    for unit in range(units):
        spells = (unit, orders[unit], gap_starts[unit], gap_starts[unit + 1], point_starts)
        result = _walk(work, spells, steps[unit], starts[unit], inputs, slopes)
        pointer_to(words[9], np.float64)[unit] = result


@_inlined
def _split(address: int, units: int, gaps: int, points: int) -> _Inputs:
    later = address + 8 * (2 * units + gaps)
    return _Inputs(
        pointer_to(address, np.float64),
        pointer_to(address + 8 * units, np.float64),
        pointer_to(address + 16 * units, np.float64),
        pointer_to(later, np.float64),
        pointer_to(later + 8 * points, np.float64),
        pointer_to(later + 16 * points, np.float64),
    )


@_inlined
def _allocate(kernels: int, units: int, gap_starts: Any, point_starts: Any) -> _Work:
    gaps = points = 0
    for unit in range(units):
        first, last = gap_starts[unit], gap_starts[unit + 1]
        gaps = max(gaps, last - first)
        points = max(points, point_starts[last] - point_starts[first])
    return _Work(
        pointer_to(kernels, np.int64),
        np.empty(9, np.int64),
        np.zeros((REMEMBERED, 6, LANES)),
        np.empty(LANES),
        np.empty((gaps + 1, LANES)),
        np.empty((gaps, LANES)),
        np.empty((gaps, LANES)),
        np.empty((points, LANES)),
        np.empty((gaps, 2, LANES)),
    )


@_inlined
def _walk(
    work: _Work, spells: Any, step: float, start: float, inputs: _Inputs, slopes: _Inputs
) -> float:
    """One unit's term, with its slopes."""
    if not abs(start / step) < 1e15:
        return np.nan
    first = int(np.floor(start / step / LANES))
    index, direction, largest, total = first, 1, -1e308, 0.0
    left_is_open = True
    for _ in range(LONGEST_WALK):
        stretch = _stretch(work, inputs.theta[spells[0]], step, index)
        levelled = _log_terms(work, spells, stretch, inputs)
        left, right, before_right = work.term[0], work.term[-1], work.term[-2]
        peak = work.term.max()
        if np.isnan(peak):
            return np.nan
        if peak > largest:
            total *= np.exp(largest - peak)
            _scale(slopes, spells, np.exp(largest - peak))
            largest = peak
        if peak > largest - NEGLIGIBLE:
            total += _accumulate(work, spells, stretch, largest, inputs, slopes)
        if index <= first:
            left_is_open = left > largest - NEGLIGIBLE
        if direction > 0 and levelled and right <= min(before_right, largest - NEGLIGIBLE):
            index, direction = first, -1
        if direction < 0 and not left_is_open:
            _scale(slopes, spells, 1 / total)
            return largest + np.log(total)
        index += direction
    return np.nan


@_inlined
def _stretch(work: _Work, theta: float, step: float, index: int) -> Any:
    stretch = work.stretches[(index + int(7 / step)) % REMEMBERED]
    if stretch[KEY, 0] != step or stretch[KEY, 1] != theta or stretch[KEY, 2] != index:
        stretch[KEY, 0], stretch[KEY, 1], stretch[KEY, 2] = step, theta, index
        for lane in range(LANES):
            stretch[INDEX, lane] = index * LANES + lane + 1
        words, key = work.words, np.int64(stretch[KEY].ctypes.data)
        words[0], words[1], words[2] = LANES, stretch[INDEX].ctypes.data, 1
        words[3], words[4], words[5], words[6] = key, 0, key + 8, 0
        for kernel, row in ((FRAILTY, LOG_Z), (WEIGHT, LOG_WEIGHT)):
            words[7], words[8] = stretch[row].ctypes.data, stretch[row + 1].ctypes.data
            _call(work.kernels[kernel], np.int64(words.ctypes.data))
    return stretch


@_inlined
def _apply(work: _Work, kernel: int, array: Any, rows: int) -> None:
    """Replace an array's first rows by a function of them."""
    words = work.words
    words[0], words[1], words[2] = rows * LANES, array.ctypes.data, 1
    words[3], words[4] = array.ctypes.data, work.factor_slope.ctypes.data
    _call(work.kernels[kernel], np.int64(words.ctypes.data))


@_inlined
def _log_terms(work: _Work, spells: Any, stretch: Any, inputs: _Inputs) -> bool:
    """Fill in the terms, without shares. Return whether the spells' chance has stopped rising.

    Its log is concave in log Z, so it can then raise no second peak out of the weights' tail.
    """
    unit, order, first, last, _ = spells
    gaps, term, exposure, factor = last - first, work.term, work.exposure, work.factor
    for gap in range(gaps):
        for lane in range(LANES):
            exposure[gap, lane] = stretch[LOG_Z, lane] + inputs.log_gap[first + gap]
            factor[gap, lane] = exposure[gap, lane]
    for lane in range(LANES):
        exposure[gaps, lane] = stretch[LOG_Z, lane] + inputs.log_s[unit]
    _apply(work, EXP, exposure, gaps + 1)
    _apply(work, ENDING, factor, gaps)
    for lane in range(LANES):
        term[lane] = stretch[LOG_WEIGHT, lane] + order * stretch[LOG_Z, lane] - exposure[gaps, lane]
    rise = order - exposure[gaps, -1]
    for gap in range(gaps):
        rise += work.factor_slope[gap, -1]
        for lane in range(LANES):
            term[lane] += factor[gap, lane]
    return rise < 0.5


@_inlined
def _accumulate(
    work: _Work, spells: Any, stretch: Any, largest: float, inputs: _Inputs, slopes: _Inputs
) -> float:
    """Add the stretch's terms times their log slopes to `slopes`, and return their sum."""
    unit, order, first, last, point_starts = spells
    gaps, term = last - first, work.term
    has_shares = point_starts[last] > point_starts[first]
    if has_shares:
        _include_shares(work, spells, inputs)
    for lane in range(LANES):
        term[lane] -= largest
    _apply(work, EXP, term, 1)
    if has_shares:
        _add_share_slopes(work, spells, inputs, slopes)
    total = in_s = in_theta = 0.0
    for gap in range(gaps):
        in_gap = 0.0
        for lane in range(LANES):
            slope = term[lane] * work.factor_slope[gap, lane]
            in_gap += slope
            in_theta += slope * stretch[LOG_Z_SLOPE, lane]
        slopes.log_gap[first + gap] += in_gap
    for lane in range(LANES):
        exposure = work.exposure[gaps, lane]
        slope = stretch[LOG_WEIGHT_SLOPE, lane] + (order - exposure) * stretch[LOG_Z_SLOPE, lane]
        total += term[lane]
        in_s -= term[lane] * exposure
        in_theta += term[lane] * slope if term[lane] > 0 else 0.0
    slopes.log_s[unit] += in_s
    slopes.theta[unit] += in_theta
    return total


@_inlined
def _include_shares(work: _Work, spells: Any, inputs: _Inputs) -> None:
    _, _, first, last, starts = spells
    gaps, base, weight, sums = last - first, starts[first], work.point_weight, work.sums
    shift = work.factor
    for gap in range(gaps):
        points = range(starts[first + gap], starts[first + gap + 1])
        for lane in range(LANES):
            shift[gap, lane], sums[gap, 0, lane], sums[gap, 1, lane] = -np.inf, 0.0, 0.0
        for point in points:
            log_weight, position = inputs.log_weight[point], inputs.position[point]
            for lane in range(LANES):
                weight[point - base, lane] = own = log_weight - position * work.exposure[gap, lane]
                shift[gap, lane] = own if own > shift[gap, lane] else shift[gap, lane]
        for point in points:
            for lane in range(LANES):
                weight[point - base, lane] -= shift[gap, lane]
    _apply(work, EXP, weight, starts[last] - base)
    for gap in range(gaps):
        for point in range(starts[first + gap], starts[first + gap + 1]):
            value = inputs.value[point]
            for lane in range(LANES):
                sums[gap, 0, lane] += weight[point - base, lane]
                sums[gap, 1, lane] += weight[point - base, lane] * value
        for lane in range(LANES):
            work.factor[gap, lane] = sums[gap, 1, lane] / sums[gap, 0, lane]
    _apply(work, LOG, work.factor, gaps)
    for gap in range(gaps):
        for lane in range(LANES):
            work.term[lane] += work.factor[gap, lane]


@_inlined
def _add_share_slopes(work: _Work, spells: Any, inputs: _Inputs, slopes: _Inputs) -> None:
    """Those in log Z go to `factor_slope`."""
    _, _, first, last, starts = spells
    base, inverse = starts[first], work.sums
    for gap in range(last - first):
        for lane in range(LANES):
            for part in range(2):
                inverse[gap, part, lane] = 1 / (work.sums[gap, part, lane] + 1e-300)
        for point in range(starts[first + gap], starts[first + gap + 1]):
            value, position = inputs.value[point], inputs.position[point]
            in_value = in_weight = in_position = 0.0
            for lane in range(LANES):
                weight, term = work.point_weight[point - base, lane], work.term[lane]
                gain = weight * (value * inverse[gap, 1, lane] - inverse[gap, 0, lane])
                loss = gain * work.exposure[gap, lane]
                in_value += term * weight * inverse[gap, 1, lane]
                in_weight += term * gain
                in_position -= term * loss
                work.factor_slope[gap, lane] -= loss * position if term > 0 else 0.0
            slopes.value[point] += in_value
            slopes.log_weight[point] += in_weight
            slopes.position[point] += in_position


@_inlined
def _scale(slopes: _Inputs, spells: Any, factor: float) -> None:
    unit, _, first, last, point_starts = spells
    slopes.theta[unit] *= factor
    slopes.log_s[unit] *= factor
    for gap in range(first, last):
        slopes.log_gap[gap] *= factor
    for point in range(point_starts[first], point_starts[last]):
        slopes.position[point] *= factor
        slopes.log_weight[point] *= factor
        slopes.value[point] *= factor
