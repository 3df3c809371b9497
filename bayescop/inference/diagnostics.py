"""Convergence checks, in plain words."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from arviz_stats.base import array_stats

LARGEST_RHAT = 1.01
LEAST_ESS_PER_CHAIN = 100


def measures(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each parameter's R-hat, bulk ESS and tail ESS, from values by chain, draw and parameter."""
    chains, draws, count = values.shape
    if count == 0:
        return np.zeros(0), np.zeros(0), np.zeros(0)
    series = np.moveaxis(values, -1, 0)
    with np.errstate(all="ignore"):
        halves = series if chains > 1 else series[..., : draws // 2 * 2].reshape(len(series), 2, -1)
        rhat = np.nan_to_num(array_stats.rhat(halves), nan=np.inf)
        bulk = np.nan_to_num(array_stats.ess(series))
        tail = np.nan_to_num(array_stats.ess(series, method="tail", prob=(0.05, 0.95)))
    return rhat, bulk, tail


def plain_rhat(values: np.ndarray) -> np.ndarray:
    """Without ranks or split chains, and so at almost no cost."""
    with np.errstate(all="ignore"):
        return np.sqrt(1 + values.mean(axis=1).var(axis=0) / values.var(axis=1).mean(axis=0))


@dataclass(frozen=True)
class Diagnostics:
    """The worst value of each measure over all parameters, and where it occurs."""

    chains: int
    draws: int
    divergences: int
    rhat: float
    rhat_at: str
    ess_bulk: float
    ess_tail: float
    ess_at: str

    @classmethod
    def of(cls, values: np.ndarray, labels: Sequence[str], diverging: np.ndarray) -> Self:
        chains, draws, _ = values.shape
        rhat, bulk, tail = measures(values)
        return cls(
            chains,
            draws,
            int(diverging.sum()),
            float(rhat.max()),
            labels[int(rhat.argmax())],
            float(bulk.min()),
            float(tail.min()),
            labels[int(np.minimum(bulk, tail).argmin())],
        )

    @property
    def problems(self) -> list[str]:
        found = []
        if self.divergences:
            found.append(
                f"{self.divergences} of {self.chains * self.draws:,} draws diverged, so part of the "
                "posterior may be missed. Raise target_accept, or use tighter priors."
            )
        if self.rhat > LARGEST_RHAT:
            found.append(
                f"The chains disagree about {self.rhat_at} (R-hat {self.rhat:.3f}, above "
                f"{LARGEST_RHAT}). Take more draws, or simplify the model."
            )
        if (ess := min(self.ess_bulk, self.ess_tail)) < LEAST_ESS_PER_CHAIN * self.chains:
            found.append(
                f"{self.ess_at} has only {ess:.0f} effective draws, fewer than "
                f"{LEAST_ESS_PER_CHAIN} a chain. Take more draws."
            )
        return found

    @property
    def shortfall(self) -> float:
        """How far the run is from what its length should give: 0 if another try would not help."""
        total = self.chains * self.draws
        allowed = max(LARGEST_RHAT - 1, 40 / total)
        misses = [(self.rhat - 1) / allowed, 0.1 * total / max(min(self.ess_bulk, self.ess_tail), 1)]
        return self.divergences / 10 + sum(miss for miss in misses if miss > 1)

    def __str__(self) -> str:
        return " ".join(self.problems) or (
            f"The chains agree (R-hat at most {self.rhat:.3f}), every parameter has at least "
            f"{min(self.ess_bulk, self.ess_tail):,.0f} effective draws, and no draw diverged."
        )
