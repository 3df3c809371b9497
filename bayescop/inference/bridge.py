"""A mode's mass by bridge sampling (Meng and Wong 1996)."""

import numpy as np
from scipy import special, stats

from bayescop.inference.modes import Mode


def log_mass(mode: Mode, points: np.ndarray, rng: np.random.Generator) -> tuple[float, float]:
    """The log normalising constant from draws by chain, and its standard error."""
    # Half of the draws shape the proposal and half meet it, or the estimate would be biased.
    shaping, meeting = (x.reshape(-1, points.shape[-1]) for x in np.array_split(points, 2, axis=1))
    count, dimension = shaping.shape
    guess = np.diag(shaping.var(axis=0)) if mode.factor is None else mode.factor @ mode.factor.T
    trust = count / (count + dimension**2 / 4 + 1)  # in the draws' own covariance
    covariance = trust * np.cov(shaping.T) + (1 - trust) * guess
    root = stats.Covariance.from_cholesky(np.linalg.cholesky(np.atleast_2d(covariance)))
    proposal = stats.multivariate_normal(shaping.mean(axis=0), root)
    proposed = proposal.rvs(len(meeting), random_state=rng).reshape(meeting.shape)
    from_posterior, from_proposal = (
        np.nan_to_num(mode.target.density.totals(x), nan=-np.inf, neginf=-np.inf) - proposal.logpdf(x)
        for x in (meeting, proposed)
    )
    return log_ratio(from_posterior, from_proposal)


def log_ratio(from_posterior: np.ndarray, from_proposal: np.ndarray) -> tuple[float, float]:
    """The log ratio of two normalising constants, and its standard error.

    Takes the log ratio of the two densities at equally many draws from each.
    """
    estimate = float(np.median(from_posterior))
    for _ in range(100):
        top = special.log_expit(from_proposal - estimate)
        bottom = special.log_expit(estimate - from_posterior)
        step = np.logaddexp.reduce(top) - np.logaddexp.reduce(bottom)
        estimate += step / 2  # a full step oscillates when the two samples barely overlap
        if abs(step) < 1e-8:
            break
    top, bottom = special.softmax(top), special.softmax(bottom)
    correlation = 2  # NUTS's draws are about half as good as independent ones for a log density
    spread = stats.variation(top) ** 2 + correlation * stats.variation(bottom) ** 2
    return estimate, float(np.sqrt(spread / len(top)))
