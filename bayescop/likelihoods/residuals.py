"""Where censored outcomes lie on the probability scale."""

import numpy as np
from scipy import special

from bayescop.likelihoods.lifetimes import Lifetime
from bayescop.likelihoods.observations import Outcomes, Sample
from bayescop.likelihoods.pairs import bounds_of
from bayescop.margins.base import Law
from bayescop.ops.special import cospi, sinc

WAVES = 4


def log_uniform_between(log_high: np.ndarray, log_low: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The log of a uniform draw between two probabilities."""
    with np.errstate(invalid="ignore"):
        return log_high + np.log1p(rng.random(log_high.shape) * np.nan_to_num(np.expm1(log_low - log_high)))


def draw_levels(lifetime: Lifetime, outcomes: Outcomes, rng: np.random.Generator) -> np.ndarray:
    """The log survival at each true time, drawn from what is known of it."""
    high, low = map(lifetime.log_survival_within, bounds_of(lifetime.margin, outcomes))
    return log_uniform_between(high, low, rng)


def level_at_entry(lifetime: Lifetime, outcomes: Outcomes) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return lifetime.log_survival_within(np.log(outcomes.entry))


def pit(lifetime: Lifetime, outcomes: Outcomes, rng: np.random.Generator) -> np.ndarray:
    return -np.expm1(draw_levels(lifetime, outcomes, rng) - level_at_entry(lifetime, outcomes))


def completed(lifetime: Lifetime, outcomes: Outcomes, rng: np.random.Generator) -> Outcomes:
    """With an exact time drawn for each interval."""
    if not outcomes.is_interval.any():
        return outcomes
    time = np.where(
        outcomes.is_interval, lifetime.time_at(draw_levels(lifetime, outcomes, rng)), outcomes.time
    )
    return outcomes._replace(time=time, upper=time)


def cdf_bounds(law: Law, sample: Sample) -> np.ndarray:
    bounds = np.array(bounds_of(law.margin, sample.outcomes))
    inner = law.at_cells(sample.draws, sample.rows).logit_cdf(np.where(np.isinf(bounds), 0, bounds))
    return special.expit(np.where(np.isinf(bounds), bounds, inner))


def mean_waves(bounds: np.ndarray) -> np.ndarray:
    """The mean of cos(κπu) between the bounds, with a row for each κ."""
    middle, half = bounds.mean(axis=0), (bounds[1] - bounds[0]) / 2
    return np.array([cospi(kappa * middle) * sinc(kappa * half) for kappa in range(1, WAVES + 1)])
