"""Archimedean copulas in any dimension, through a generator φ and its inverse ψ.

Every family here has (-1)^d ψ^(d)(s) = factor(s, d) · Σ_k T[d, k] ratio(s)^(k-1), in which all
terms are positive and T is a triangle of numbers with a two-term recurrence.
"""

from functools import cache
from typing import Any, ClassVar

import numpy as np

from bayescop.copulas.base import Copula
from bayescop.ops import tape
from bayescop.ops.formula import Formula, Values
from bayescop.ops.segments import ranks_in, segment_logsumexp
from bayescop.ops.tape import Node, rows_of
from bayescop.ops.triangle import Recurrence, log_triangle


class Archimedean(Copula):
    recurrence: ClassVar[Recurrence]

    # A family's formulas. Each also takes θ.
    _log_generator: Any  # (log_u)
    _log_generator_slope: Any  # (log_u)
    _log_inverse: Any  # (log_s)
    _log_factor: Any  # (log_s, d)
    _log_ratio: Any  # (log_s)

    def log_generator(self, log_u: Values, theta: Values) -> Values:
        """log φ(u)."""
        return _formula(self._log_generator)(log_u, theta)

    def log_generator_slope(self, log_u: Values, theta: Values) -> Values:
        """log(-u φ'(u))."""
        return _formula(self._log_generator_slope)(log_u, theta)

    def log_inverse(self, log_s: Values, theta: Values) -> Values:
        """log ψ(s)."""
        return _formula(self._log_inverse)(log_s, theta)

    def log_derivative(self, log_s: Node, orders: np.ndarray, theta: Node) -> Node:
        """log((-1)^d ψ^(d)(s)) on a tape, for each row's order d ≥ 0."""
        zero, rows = np.flatnonzero(orders == 0), np.flatnonzero(orders)
        rows = rows[np.argsort(orders[rows], kind="stable")]  # the triangle then only grows
        at_zero = self.log_inverse(log_s[zero], rows_of(theta, zero))
        log_s, theta, orders = log_s[rows], rows_of(theta, rows), orders[rows]
        owner, powers = np.repeat(np.arange(len(rows)), orders), ranks_in(orders)
        log_terms = log_s.tape.zeros(len(owner))
        log_terms.add(
            log_triangle(self.recurrence, orders[owner], powers + 1, rows_of(theta, owner))
        )
        raised = np.flatnonzero(powers)  # a ratio of 0 to the power 0 is 1
        log_ratio = _formula(self._log_ratio)(log_s, theta)
        log_terms.add_sparse(log_ratio, raised, owner[raised], powers[raised])
        log_factor = _formula(self._log_factor)(log_s, orders, theta)
        derivatives = log_factor + segment_logsumexp(log_terms, orders)
        return tape.scatter(len(zero) + len(rows), [(zero, at_zero), (rows, derivatives)])

    def draw_log_frailty(self, theta: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The log of a variable with Laplace transform ψ, given which the spells are independent."""
        raise NotImplementedError


_formula = cache(Formula)


def log_geometric(log_rate: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """log N for P(N > n) = exp(-n · rate), where N may be too large for a double."""
    log_time = np.log(rng.standard_exponential(np.shape(log_rate))) - log_rate
    with np.errstate(over="ignore"):
        return np.where(log_time < 40, np.log1p(np.floor(np.exp(log_time))), log_time)
