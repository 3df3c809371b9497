"""Precondition group effects, whose joint mode says nothing about where the posterior is.

An effect is its spread times a standard normal. That suits a group with little data and makes a
funnel for one with much, so each effect is centred by the share of its precision that the data give.
"""

from dataclasses import replace

import numpy as np

from bayescop.inference import optimise
from bayescop.inference.optimise import Peak
from bayescop.inference.target import Target


def _information(shares: np.ndarray) -> float:
    """Fisher's, about the log of a spread, with 1 for its prior."""
    return 1 + 2 * float(shares @ shares)


def settle_spreads(target: Target, first: Peak) -> tuple[Target, Peak]:
    """Move the spreads to about their posterior centre by MacKay's updates, and centre the effects."""
    effects, spreads = target.space.pooled_coordinates
    if len(effects) == 0 or target.dimension > optimise.LARGEST_DENSE:
        return target, first
    function, point = target.value_and_gradient, first.point
    free = target.free[target.free != target.theta_index]
    for _ in range(6):
        factor = optimise.directions_at(function, point, free)
        point = optimise.climb(function, point, factor).point.copy()
        shares = np.clip(1 - np.square(factor[effects]).sum(axis=1), 0, 1)
        for spread in np.unique(spreads):  # the added 1s stand in for the spread's prior
            own = spreads == spread
            step = np.log((1 + np.sum(point[effects[own]] ** 2)) / (1 + shares[own].sum())) / 2
            point[spread] += step
            point[effects[own]] *= np.exp(-step)
    for spread in np.unique(spreads):  # a funnel is worst at its narrow end, so centre for that
        own = spreads == spread
        shrunk = shares[own] * np.exp(-6 / np.sqrt(_information(shares[own])))
        shares[own] = shrunk / (shrunk + 1 - shares[own])
    point[effects] *= np.exp(shares * point[spreads])
    centred = replace(target, centring=shares)
    return centred, Peak(point, centred.value_and_gradient(point)[0])


def whitening_factor(target: Target, precision: np.ndarray) -> np.ndarray:
    """A spread's scale comes from Fisher's information, and the other coordinates follow it."""
    free, factor = target.free, np.zeros_like(precision)
    inner = factor[np.ix_(free, free)] = optimise.whitening(precision[np.ix_(free, free)])
    spreads = target.space.pooled_coordinates[1]
    for spread in np.unique(spreads):
        information = _information(np.asarray(target.centring)[spreads == spread])
        factor[spread, spread] = information**-0.5
        factor[free, spread] = -inner @ (inner @ precision[free, spread]) * information**-0.5
    return factor
