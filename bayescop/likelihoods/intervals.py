"""Spells that ended within an interval of time: their chance, and their cause's share of it."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, reduce
from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt
from scipy.special import roots_sh_legendre

from bayescop.copulas.archimedean import Archimedean
from bayescop.likelihoods.frailty import Shares, log_expectation
from bayescop.likelihoods.lifetimes import CompetingRisks
from bayescop.likelihoods.observations import Outcomes
from bayescop.margins.base import Law
from bayescop.ops import tape
from bayescop.ops.formula import Formula
from bayescop.ops.segments import segment_logsumexp
from bayescop.ops.special import logaddexp
from bayescop.ops.tape import Node, rows_of

ROOT = 4  # points are placed in this root of time, which smooths a power of time at 0

_log_difference = Formula(lambda x, y: x + pt.log1mexp(y - x), name="log_difference")
_exp = Formula(lambda x: pt.exp(x), name="exp")
# At and near time 0 survival is 1, where log φ has no finite slope.
_below_one = Formula(lambda log_s: log_s - 1e-300, name="below_one")
_legendre = cache(roots_sh_legendre)


def point_counts(spells: Outcomes) -> np.ndarray:
    """How many points in time each interval needs."""
    width = 1 - (spells.time / spells.upper) ** (1 / ROOT)
    return np.ceil(3 + 25 * np.sqrt(width)).astype(int)


class _Points(NamedTuple):
    """A Gauss-Legendre rule within each interval."""

    counts: np.ndarray
    log_survival: Node
    log_weight: Node  # of all causes' hazard, up to a constant for each interval
    log_share: Node  # of the spell's own cause in that hazard

    @classmethod
    def within(cls, risks: Sequence[Law], spells: Outcomes) -> _Points:
        counts = point_counts(spells)
        rows = np.repeat(np.arange(len(counts)), counts)
        fractions, weights = np.concatenate([_legendre(count) for count in counts], axis=1)
        low = (spells.time / spells.upper)[rows] ** (1 / ROOT)
        log_root = np.log(low + (1 - low) * fractions)
        log_time = np.log(spells.upper)[rows] + ROOT * log_root
        risks = [risk.take(rows) for risk in risks]
        hazards = [risk.log_hazard(log_time) for risk in risks]
        own = tape.concatenate(hazards)[(spells.cause[rows] - 1) * len(rows) + np.arange(len(rows))]
        total = reduce(logaddexp, hazards)
        log_survival = _below_one(CompetingRisks(risks).log_survival(log_time))
        log_weight = total + (np.log(weights) + (ROOT - 1) * log_root)
        return cls(counts, log_survival, log_weight, own - total)


def _log_survivals(risks: Sequence[Law], spells: Outcomes) -> tuple[Node, Node]:
    """At both ends of each interval."""
    begun = np.flatnonzero(spells.time)
    lower = CompetingRisks([x.take(begun) for x in risks]).log_survival(np.log(spells.time[begun]))
    upper = CompetingRisks(risks).log_survival(np.log(spells.upper))
    return _below_one(tape.scatter(len(upper), [(begun, lower)])), upper


def lone_terms(risks: Sequence[Law], spells: Outcomes) -> Node:
    """The log chance of each interval and its cause, taken alone."""
    terms = _log_difference(*_log_survivals(risks, spells))
    if len(risks) == 1:
        return terms
    points = _Points.within(risks, spells)
    log_mass = points.log_weight + points.log_survival
    own = segment_logsumexp(log_mass + points.log_share, points.counts)
    return terms + own - segment_logsumexp(log_mass, points.counts)


def joined_terms(
    risks: Sequence[Law],
    spells: Outcomes,
    counts: np.ndarray,
    mother: Archimedean,
    theta: Node,
    orders: np.ndarray,
    log_sum: Node,
) -> Node:
    """What replaces log((-1)^d ψ^(d)(Σφ)) in units that also have `counts` intervals.

    `orders` and `log_sum` are those of the units' other spells.
    """
    unit = np.repeat(np.arange(len(counts)), counts)
    lower, upper = (mother.log_generator(end, rows_of(theta, unit)) for end in _log_survivals(risks, spells))
    log_gaps, log_sum = (_log_difference(upper, lower), logaddexp(log_sum, segment_logsumexp(lower, counts)))
    shares = None
    if len(risks) > 1:
        points = _Points.within(risks, spells)
        rows = np.repeat(np.arange(len(unit)), points.counts)
        at_points = points.log_survival, rows_of(theta, unit[rows])
        shares = Shares(
            points.counts,
            _exp(mother.log_generator(*at_points) - log_gaps[rows]),
            points.log_weight + mother.log_generator_slope(*at_points),
            _exp(points.log_share),
        )
    return log_expectation(mother, theta, orders, log_sum, counts, log_gaps, shares)
