"""Data with known truth, drawn without the package's own simulators."""

import numpy as np
import pandas as pd
from scipy import special

import bayescop as bc

QUIET = {"progressbar": False, "random_seed": 1}
CHOICE = {"choice": "chosen ~ z", "duration": "time ~ x", "group": "set", "event": "event"}
SPELLS = {"formula": "time ~ x", "cause": "cause", "unit": "unit", "margin": "weibull"}


def choices(sets, theta, seed, kappas=(1, 2), size=3, limit=3.0):
    """Utility 0.8 z, a Weibull(1.3) with η = 0.5 - 0.4 x, and a normal mode copula by rejection."""
    rng = np.random.default_rng(seed)
    z, x = rng.normal(size=(sets, size)), rng.integers(2, size=(sets, size))
    picked = np.argmax(0.8 * z + rng.gumbel(size=z.shape), axis=1)
    u = special.softmax(0.8 * z, axis=1)[np.arange(sets), picked]
    first, second = u * rng.random((60, sets)), rng.random((60, sets))
    density = 1 + theta * np.cos(kappas[0] * np.pi * first) * np.cos(kappas[1] * np.pi * second)
    v = second[np.argmax(2 * rng.random(density.shape) < density, axis=0), np.arange(sets)]
    time = np.exp(0.5 - 0.4 * x[np.arange(sets), picked]) * (-np.log1p(-v)) ** (1 / 1.3)
    chosen = np.arange(size) == picked[:, None]
    frame = pd.DataFrame({"set": np.repeat(np.arange(sets), size), "z": z.ravel(), "x": x.ravel()})
    outcomes = {"time": np.minimum(time, limit), "event": time < limit}
    return frame.assign(chosen=chosen.ravel(), **{k: np.repeat(y, size) for k, y in outcomes.items()})


def spells(sizes, tau, seed, limit=2.0):
    """A Clayton mother through its gamma frailty. Two Weibull(1.3) risks have η = (0.5, 1) - 0.4 x."""
    rng, theta = np.random.default_rng(seed), 2 * tau / (1 - tau)
    unit = np.repeat(np.arange(len(sizes)), sizes)
    x, frailty = rng.integers(2, size=len(unit)), rng.gamma(1 / theta, theta, len(sizes))
    total = np.log1p(theta * rng.exponential(size=len(unit)) / frailty[unit]) / theta
    rates = np.exp(-1.3 * np.array([0.5, 1.0]))
    time = np.exp(-0.4 * x) * (total / rates.sum()) ** (1 / 1.3)
    cause = np.where(time < limit, 1 + (rng.random(len(unit)) < rates[1] / rates.sum()), 0)
    return pd.DataFrame({"unit": unit, "x": x, "time": np.minimum(time, limit), "cause": cause})


def choice_model(frame, **settings):
    return bc.ChoiceDuration(frame, **CHOICE | {"copula": "nm(1,2)"} | settings)


def spell_model(frame, **settings):
    return bc.MultiSpell(frame, **SPELLS | {"copula": "clayton"} | settings)


def assert_recovers(result, truth):
    """Every true value is within 3.5 standard errors, or posterior standard deviations."""
    table = result.summary().loc[list(truth)]
    scores = (table.iloc[:, 0] - pd.Series(truth)) / table.iloc[:, 1]
    assert scores.abs().max(skipna=False) < 3.5, scores


CHOICE_TRUTH = {"beta_choice[z]": 0.8, "beta[Intercept]": 0.5, "beta[x]": -0.4, "shape": 1.3}
SPELL_TRUTH = {"beta[1, Intercept]": 0.5, "beta[2, Intercept]": 1.0, "shape[1]": 1.3, "shape[2]": 1.3}
SPELL_TRUTH |= {"beta[1, x]": -0.4, "beta[2, x]": -0.4}
