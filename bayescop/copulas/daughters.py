"""The range of τ over which an Archimedean copula can join a given number of risks."""

from collections.abc import Callable
from math import inf

import numpy as np

from bayescop.copulas.archimedean import Archimedean
from bayescop.errors import InputError

# For families that allow negative dependence: θ from the value of their `ratio` at s = 0.
THETA_AT_RATIO: dict[str, Callable[[float], float]] = {
    "amh": lambda ratio: ratio / (1 + ratio),
    "clayton": lambda ratio: ratio,
    "frank": lambda ratio: np.log1p(ratio) if ratio > -1 else -inf,
}


def lowest_tau(family: Archimedean, risks: int) -> float:
    """Where ψ's derivative of order `risks` first changes sign (McNeil and Nešlehová 2009)."""
    if family.family not in THETA_AT_RATIO:
        return 0.0
    row = np.ones(1)
    for d in range(1, max(risks, 2)):
        stay, rise = (a + b * d + c * np.arange(1, d + 2) for a, b, c, _ in family.recurrence)
        row = stay * np.append(row, 0) + rise * np.append(0, row)
    root = np.polynomial.Polynomial(row).roots().real.max()
    theta = THETA_AT_RATIO[family.family](root)
    return float(family._formulas()["tau"](theta, 1.0)) if theta > -inf else -1.0


def daughter_theta(family: Archimedean, tau: np.ndarray, risks: int) -> np.ndarray:
    lowest, highest = lowest_tau(family, risks), family.tau_bounds[1]
    is_allowed = (tau >= lowest) & (abs(tau) < highest) if family.has_parameters else tau == 0
    if not is_allowed.all():
        reach = f"from {lowest:.3g} to below {highest:.3g}" if family.has_parameters else "0"
        raise InputError(
            f"With {risks} risks, a {family.name} daughter needs tau_d {reach}, not "
            f"{tau[~is_allowed].flat[0]:.3g}. Change tau_d, or pass another daughter=."
        )
    if not family.has_parameters:
        return tau
    return np.where(tau == 0, family.independent_at, family._theta_from_tau(tau))
