"""Lo, Mammen and Wilke's likelihood of a unit's spells under competing risks."""

from collections.abc import Sequence

import numpy as np

from bayescop.copulas.archimedean import Archimedean
from bayescop.likelihoods.lifetimes import CompetingRisks
from bayescop.likelihoods.observations import Outcomes
from bayescop.margins.base import Law
from bayescop.ops.formula import Values
from bayescop.ops.segments import rows_in, segment_logsumexp, starts_of
from bayescop.ops.tape import Node, rows_of


def spell_terms(
    risks: Sequence[Law], spells: Outcomes, sizes: np.ndarray, mother: Archimedean, theta: Values
) -> Node:
    """Each unit's term. Rows come unit by unit, and θ is one value or one for each unit."""
    terms = _exact_terms(risks, spells, sizes, mother, theta)
    late = np.flatnonzero(spells.entry)
    if len(late):  # the chance of being seen is that of spells censored at entry
        units, counts = np.unique(np.repeat(np.arange(len(sizes)), sizes)[late], return_counts=True)
        at_entry = Outcomes.exact(spells.entry[late], np.zeros(len(late), int))
        seen = _exact_terms(
            [x.take(late) for x in risks], at_entry, counts, mother, rows_of(theta, units)
        )
        terms.add_at(units, -seen)
    return terms


def _exact_terms(
    risks: Sequence[Law], spells: Outcomes, sizes: np.ndarray, mother: Archimedean, theta: Values
) -> Node:
    """Equation 6, with right censoring."""
    log_time, unit = np.log(spells.time), np.repeat(np.arange(len(sizes)), sizes)
    log_s = CompetingRisks(risks).log_survival(log_time)
    terms = log_s.tape.zeros(len(sizes))
    for cause, risk in enumerate(risks, start=1):
        rows = np.flatnonzero(spells.cause == cause)
        terms.add_at(unit[rows], risk.take(rows).log_hazard(log_time[rows]))

    is_joined = (sizes > 1) & mother.has_parameters
    alone = np.flatnonzero(~is_joined[unit])
    terms.add_sparse(log_s, unit[alone], alone)
    if mother.has_parameters:
        ended = np.flatnonzero(is_joined[unit] & (spells.cause > 0))
        terms.add_at(
            unit[ended], mother.log_generator_slope(log_s[ended], rows_of(theta, unit[ended]))
        )
        joined = np.flatnonzero(is_joined)
        joined = joined[np.argsort(sizes[joined], kind="stable")]  # loops of like length run faster
        rows = rows_in(starts_of(sizes), joined)
        log_phi = mother.log_generator(log_s[rows], rows_of(theta, unit[rows]))
        orders = np.bincount(unit[ended], minlength=len(sizes))[joined]
        log_sum = segment_logsumexp(log_phi, sizes[joined])
        terms.add_at(joined, mother.log_derivative(log_sum, orders, rows_of(theta, joined)))
    return terms
