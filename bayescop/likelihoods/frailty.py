"""The mean, over a unit's frailty Z, of the chance of its spells when some end within intervals.

    log E[ Z^d e^(-Zs) Π_j (1 - e^(-Z gap_j)) share_j(Z) ]

The family supplies a lattice of frailties with weights. The kernel walks along it, both ways from a
starting point, until the terms have died out, so each unit gets as many nodes as it needs.
"""

from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numba
import numpy as np

from bayescop.copulas.archimedean import Archimedean
from bayescop.ops import machine, packs, tape
from bayescop.ops.kernels import SIGNATURE, cached_cfunc
from bayescop.ops.machine import call_kernel, pointer_to
from bayescop.ops.packs import LANES, Pack, load, store
from bayescop.ops.segments import segment_logsumexp, starts_of
from bayescop.ops.special import logaddexp
from bayescop.ops.tape import Node, Region

LONGEST_WALK = 4096  # stretches of LANES frailties, after which a unit's term is NaN
REMEMBERED = 2048  # stretches, for later units with the same θ and step
NEGLIGIBLE = 20.0  # how far a log term is below the largest
LAST = LANES - 1
LOG_Z, LOG_Z_SLOPE, LOG_WEIGHT, LOG_WEIGHT_SLOPE, INDEX = range(5)  # the rows of a stretch

_inlined = numba.njit(forceinline=True, error_model="numpy")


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
    kernels = record.keep(np.array([x.kernel((2,)).address for x in mother.frailty_formulas]))
    layout = map(record.indices, (orders, starts_of(counts), starts_of(points)))
    vectors = (step.value, start.value, inputs.value, slopes, result.value)
    record.forward.append((machine.KERNEL, _kernel().address, len(units), kernels, *layout, *vectors))

    by_gap = np.repeat(units, counts)
    owners = np.concatenate([units, units, by_gap, np.tile(np.repeat(by_gap, points), 3)])
    pairs = map(record.indices, (np.arange(len(owners)), owners))
    record.backward.append((machine.SPARSE, len(owners), inputs.adjoint, result.adjoint, *pairs, slopes))
    return result


@cache
def _kernel() -> Any:
    return cached_cfunc(_inlined(_fill), SIGNATURE, Path(__file__).read_bytes())


class _Inputs(NamedTuple):
    """Pointers to the kernel's inputs, or to the slopes in them."""

    theta: Any
    log_s: Any
    log_gap: Any
    position: Any
    log_weight: Any
    value: Any


class _Unit(NamedTuple):
    number: int
    order: int
    first_gap: int
    gaps: int
    point_starts: Any  # by gap, over all units


class _Lattice(NamedTuple):
    """The family's kernels, and the stretches that they have given so far."""

    kernels: Any
    words: Any
    keys: Any  # each stretch's step, θ and index
    stretches: Any


class _Work(NamedTuple):
    """What a stretch's terms leave for their slopes: a pack for each gap, or for each point."""

    exposure: Any  # Z · gap
    slope: Any  # of log(1 - e^(-Z gap)), in log Z
    mass: Any  # the sum of the points' weights
    own_mass: Any  # and of those times the values
    point_weight: Any


def _fill(words: Any) -> None:
    """The kernel. Its words are those that `log_expectation` records."""
    units, orders = words[0], pointer_to(words[2], np.int32)
    gap_starts, point_starts = pointer_to(words[3], np.int32), pointer_to(words[4], np.int32)
    steps, starts = pointer_to(words[5], np.float64), pointer_to(words[6], np.float64)
    gaps, points = gap_starts[units], point_starts[gap_starts[units]]
    inputs, slopes = _split(words[7], units, gaps, points), _split(words[8], units, gaps, points)
    numba.carray(slopes.theta, 2 * units + gaps + 3 * points)[:] = 0.0
    keys, stretches = np.zeros((REMEMBERED, 3)), np.empty((REMEMBERED, 5, LANES))
    lattice = _Lattice(pointer_to(words[1], np.int64), np.empty(9, np.int64), keys, stretches)
    by_gap = np.empty((4, gaps, LANES))
    work = _Work(by_gap[0], by_gap[1], by_gap[2], by_gap[3], np.empty((points, LANES)))
    for number in range(units):
        first = gap_starts[number]
        unit = _Unit(number, orders[number], first, gap_starts[number + 1] - first, point_starts)
        term = _walk(lattice, steps[number], starts[number], unit, inputs, slopes, work)
        pointer_to(words[9], np.float64)[number] = term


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
def _walk(
    lattice: _Lattice, step: float, start: float, unit: _Unit, inputs: _Inputs, slopes: _Inputs, work: _Work
) -> float:
    """One unit's term, with its slopes. The walk goes up from the start, and then down."""
    if not abs(start / step) < 1e15:
        return np.nan
    first = int(np.floor(start / step / LANES))
    index, direction, largest, total, is_open_below = first, 1, -1e308, 0.0, True
    ceiling = unit.order * (np.log(unit.order) - inputs.log_s[unit.number] - 1) if unit.order else 0.0
    for _ in range(LONGEST_WALK):
        stretch = _stretch(lattice, step, inputs.theta[unit.number], index)
        terms, rise = _log_terms(stretch, unit, inputs, work)
        if np.isnan(packs.total(terms)):
            return np.nan
        peak = packs.largest(terms)
        if peak > largest:
            total *= _scale(slopes, unit, np.exp(largest - peak))
            largest = peak
        floor = largest - NEGLIGIBLE
        if peak > floor:
            shared = _weight(terms + _log_shares(unit, inputs, work) - largest)
            total += packs.total(shared)
            _add_slopes(shared, stretch, unit, inputs, slopes, work)
        if index <= first:
            is_open_below = packs.lane(terms, 0) > floor
        # The spells' log chance is concave in log Z. It can raise a second peak out of the weights'
        # tail, but not once it has levelled off, or once even its ceiling would be too little.
        is_falling = packs.lane(terms, LAST) <= min(packs.lane(terms, LAST - 1), floor)
        is_spent = packs.lane(rise, LAST) < 0.5 or stretch[LOG_WEIGHT, LAST] + ceiling < floor
        if direction > 0 and is_falling and is_spent:
            index, direction = first, -1
        if direction < 0 and not is_open_below:
            _scale(slopes, unit, 1 / total)
            return largest + np.log(total)
        index += direction
    return np.nan


@_inlined
def _stretch(lattice: _Lattice, step: float, theta: float, index: int) -> Any:
    slot = (index + int(32 / step)) % REMEMBERED
    key, stretch, words = lattice.keys[slot], lattice.stretches[slot], lattice.words
    if key[0] != step or key[1] != theta or key[2] != index:
        key[0], key[1], key[2] = step, theta, index
        for lane in range(LANES):
            stretch[INDEX, lane] = index * LANES + lane + 1
        words[0], words[1], words[2] = LANES, stretch[INDEX].ctypes.data, 1
        words[3], words[4], words[5], words[6] = key.ctypes.data, 0, key[1:].ctypes.data, 0
        for kernel, row in enumerate((LOG_Z, LOG_WEIGHT)):
            words[7], words[8] = stretch[row].ctypes.data, stretch[row + 1].ctypes.data
            call_kernel(lattice.kernels[kernel], np.int64(words.ctypes.data))
    return stretch


@_inlined
def _exposure(log_exposure: Pack) -> Pack:
    """Beyond e^±600 survival is 0 or 1 anyway, and products must stay finite."""
    return packs.exp(packs.maximum(packs.minimum(log_exposure, 600.0), -600.0))


@_inlined
def _weight(log_weight: Pack) -> Pack:
    """exp, but 0 where it is negligible: arithmetic on subnormal numbers is very slow."""
    return packs.weighted(packs.minimum(log_weight + 200, 1), packs.exp(packs.maximum(log_weight, -200)))


@_inlined
def _log_terms(stretch: Any, unit: _Unit, inputs: _Inputs, work: _Work) -> tuple[Pack, Pack]:
    """Without shares; then the slope in log Z of all but the weight."""
    log_z = load(stretch, LOG_Z)
    survived = _exposure(log_z + inputs.log_s[unit.number])
    terms, rise = load(stretch, LOG_WEIGHT) + unit.order * log_z - survived, unit.order - survived
    for gap in range(unit.gaps):
        log_exposure = log_z + inputs.log_gap[unit.first_gap + gap]
        exposure = _exposure(log_exposure)
        chance = 0 - packs.expm1(0 - packs.minimum(exposure, 50))  # which is exactly 1 by then
        slope = (1 - chance) * exposure / chance
        terms += packs.log(chance) + packs.minimum(log_exposure + 600, 0)
        rise += slope
        store(work.exposure, gap, exposure)
        store(work.slope, gap, slope)
    return terms, rise


@_inlined
def _points(unit: _Unit, gap: int) -> range:
    return range(unit.point_starts[unit.first_gap + gap], unit.point_starts[unit.first_gap + gap + 1])


@_inlined
def _log_shares(unit: _Unit, inputs: _Inputs, work: _Work) -> Pack:
    log_shares, base = packs.filled(0), unit.point_starts[unit.first_gap]
    for gap in range(unit.gaps if len(_points(unit, 0)) else 0):
        exposure, shift = load(work.exposure, gap), packs.filled(-np.inf)
        mass = own_mass = packs.filled(0)
        for point in _points(unit, gap):
            log_weight = inputs.log_weight[point] - inputs.position[point] * exposure
            shift = packs.maximum(shift, log_weight)
            store(work.point_weight, point - base, log_weight)
        for point in _points(unit, gap):
            weight = _weight(load(work.point_weight, point - base) - shift)
            mass, own_mass = mass + weight, own_mass + weight * inputs.value[point]
            store(work.point_weight, point - base, weight)
        log_shares += packs.log(own_mass / mass)
        store(work.mass, gap, mass)
        store(work.own_mass, gap, own_mass)
    return log_shares


@_inlined
def _add_slopes(
    terms: Pack, stretch: Any, unit: _Unit, inputs: _Inputs, slopes: _Inputs, work: _Work
) -> None:
    """Those of the sum of `terms`. A change of θ moves the lattice as well as its weights."""
    in_s = 0 - terms * _exposure(load(stretch, LOG_Z) + inputs.log_s[unit.number])
    in_z, base = terms * unit.order + in_s, unit.point_starts[unit.first_gap]
    for gap in range(unit.gaps):
        in_gap, exposure = terms * load(work.slope, gap), load(work.exposure, gap)
        per_mass = terms / load(work.mass, gap)
        per_own_mass = packs.weighted(terms, 1 / load(work.own_mass, gap))
        for point in _points(unit, gap):
            weight = load(work.point_weight, point - base)
            in_weight = weight * (inputs.value[point] * per_own_mass - per_mass)
            slopes.value[point] += packs.total(weight * per_own_mass)
            slopes.log_weight[point] += packs.total(in_weight)
            slopes.position[point] -= packs.total(in_weight * exposure)
            in_gap -= in_weight * exposure * inputs.position[point]
        slopes.log_gap[unit.first_gap + gap] += packs.total(in_gap)
        in_z += in_gap
    in_weights = packs.weighted(terms, load(stretch, LOG_WEIGHT_SLOPE))
    slopes.log_s[unit.number] += packs.total(in_s)
    slopes.theta[unit.number] += packs.total(in_weights + in_z * load(stretch, LOG_Z_SLOPE))


@_inlined
def _scale(slopes: _Inputs, unit: _Unit, factor: float) -> float:
    slopes.theta[unit.number] *= factor
    slopes.log_s[unit.number] *= factor
    for gap in range(unit.gaps):
        slopes.log_gap[unit.first_gap + gap] *= factor
        for point in _points(unit, gap):
            slopes.position[point] *= factor
            slopes.log_weight[point] *= factor
            slopes.value[point] *= factor
    return factor
