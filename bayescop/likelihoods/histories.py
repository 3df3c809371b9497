"""What a unit's other spells say about one spell, on arrays of draws."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from bayescop.copulas.archimedean import Archimedean
from bayescop.likelihoods import residuals
from bayescop.likelihoods.lifetimes import CompetingRisks, Lifetime
from bayescop.likelihoods.observations import Groups, Outcomes
from bayescop.margins.base import Margin
from bayescop.ops.formula import Values
from bayescop.ops.program import Block, Program
from bayescop.ops.special import logaddexp
from bayescop.ops.tape import Tape

METROPOLIS_STEPS = 30


def log_derivatives(mother: Archimedean, log_s: np.ndarray, orders: Values, theta: np.ndarray) -> np.ndarray:
    """log((-1)^d ψ^(d)(s)), for arrays whose last two axes are draws and rows."""
    if not mother.has_parameters:
        return mother.log_inverse(log_s, theta)
    by_draw = np.moveaxis(log_s, -2, 0)
    flat, orders = (by_draw.reshape(len(by_draw), -1), np.broadcast_to(orders, by_draw.shape[1:]).ravel())
    count, columns = flat.shape[1], np.arange(flat.shape[1]) % theta.shape[1]
    points = np.hstack([flat, np.broadcast_to(theta, (len(flat), theta.shape[1]))])
    tape = Tape(
        lambda x: mother.log_derivative(
            x[:count], orders, x[count:][columns] if columns.any() else x[count : count + 1]
        ),
        points.shape[1],
    )
    return np.moveaxis(Program([Block(tape)]).terms(points).reshape(by_draw.shape), 0, -2)


@dataclass(frozen=True)
class NextSpell(Lifetime):
    """A spell, given others with `events` ends among them and a sum of φ(S) of exp(`log_sum`)."""

    alone: Lifetime
    mother: Archimedean
    theta: np.ndarray
    log_sum: np.ndarray
    events: Values

    @property
    def margin(self) -> Margin:
        return self.alone.margin

    def _derivative(self, log_alone: Values, extra: int = 0) -> np.ndarray:
        total = logaddexp(self.log_sum, self.mother.log_generator(log_alone, self.theta))
        return log_derivatives(self.mother, total, self.events + extra, self.theta)

    def log_survival(self, log_time: Values) -> Values:
        start = log_derivatives(self.mother, self.log_sum, self.events, self.theta)
        lasting = self._derivative(self.alone.log_survival(log_time))
        return lasting - np.where(self.log_sum > -np.inf, start, 0.0)

    def log_hazards(self, log_time: np.ndarray) -> np.ndarray:
        log_alone = self.alone.log_survival(log_time)
        frailty = self._derivative(log_alone, 1) - self._derivative(log_alone)
        return (
            self.alone.log_hazards(log_time)
            + self.mother.log_generator_slope(log_alone, self.theta)
            + frailty
        )


def log_generators(
    lifetime: Lifetime, mother: Archimedean, theta: np.ndarray, time: np.ndarray
) -> np.ndarray:
    """log φ(S(t)), which is -inf at time 0."""
    with np.errstate(divide="ignore"):
        log_time = np.log(time)
    return np.where(time > 0, mother.log_generator(lifetime.log_survival_within(log_time), theta), -np.inf)


def completed(
    lifetime: CompetingRisks,
    mother: Archimedean,
    theta: np.ndarray,
    groups: Groups,
    spells: Outcomes,
    rng: np.random.Generator,
) -> Outcomes:
    """With exact times for intervals, by Metropolis steps from the margins. θ is by draw and unit."""
    if not spells.is_interval.any():
        return spells
    by_row, events = theta[:, groups.codes], np.bincount(groups.codes, spells.cause > 0).astype(int)

    def log_weight(time: np.ndarray) -> np.ndarray:
        """The unit's density over the proposal's."""
        log_s, hazards = lifetime.log_survival(np.log(time)), lifetime.log_hazards(np.log(time))
        share = np.take_along_axis(special.log_softmax(hazards, axis=0), (spells.cause - 1)[None, None], 0)[0]
        own = np.where(spells.is_interval, mother.log_generator_slope(log_s, by_row) - log_s + share, 0)
        total = groups.logsumexp(mother.log_generator(log_s, by_row))
        return log_derivatives(mother, total, events, theta) + groups.sum(own)

    moved_share = 2 / np.maximum(groups.sum(spells.is_interval.astype(int)), 2)[groups.codes]
    time = residuals.completed(lifetime, spells, rng).time
    weight = log_weight(time)
    for _ in range(METROPOLIS_STEPS):
        trial = np.where(
            rng.random(time.shape) < moved_share, residuals.completed(lifetime, spells, rng).time, time
        )
        trial_weight = log_weight(trial)
        accepted = trial_weight - weight > -rng.standard_exponential(weight.shape)
        time, weight = (
            np.where(accepted[:, groups.codes], trial, time),
            np.where(accepted, trial_weight, weight),
        )
    return spells._replace(time=time, upper=time)


def sequential_pit(
    lifetime: Lifetime,
    mother: Archimedean,
    theta: np.ndarray,
    groups: Groups,
    spells: Outcomes,
    rng: np.random.Generator,
) -> np.ndarray:
    """Each spell's residual given the earlier ones, and that the later ones lasted until their entry."""
    theta, order = theta[:, groups.codes], groups.order
    spent = log_generators(lifetime, mother, theta, spells.time)
    entered = log_generators(lifetime, mother, theta, spells.entry)
    log_sum, events = np.full(theta.shape, -np.inf), np.zeros(len(order), int)
    later = log_sum.copy()
    for step in range(1, groups.sizes.max()):
        starts, ends = (edge[groups.sizes > step] for edge in (groups.starts[:-1], groups.starts[1:]))
        row, before = order[starts + step], order[starts + step - 1]
        log_sum[:, row] = np.logaddexp(log_sum[:, before], spent[:, before])
        events[row] = events[before] + (spells.cause[before] > 0)
        row, after = order[ends - 1 - step], order[ends - step]
        later[:, row] = np.logaddexp(later[:, after], entered[:, after])
    same_for_all = theta[:, :1] if (theta == theta[:, :1]).all() else theta
    return residuals.pit(
        NextSpell(lifetime, mother, same_for_all, np.logaddexp(log_sum, later), events), spells, rng
    )
