"""A small frame and a model of each kind, for tests about input, files and faults."""

import warnings

import numpy as np
import pandas as pd

import bayescop as bc
from bayescop.inference.target import Target

KINDS = ("choice", "spells", "bivariate", "selection")
QUICK = {"draws": 100, "chains": 2, "progressbar": False}


def frame(kind, seed=0, size=40):
    """Every kind has the columns id, x, party, region, time and event."""
    rng = np.random.default_rng(seed)
    sizes = np.resize([4, 3, 5, 1], size) if kind in ("choice", "spells") else np.ones(3 * size, int)
    ids = np.repeat(np.arange(len(sizes)), sizes)
    count, x = len(ids), rng.normal(size=len(ids))
    frailty = rng.normal(size=len(sizes))[ids]
    data = pd.DataFrame(
        {
            "id": ids,
            "x": x,
            "party": rng.permutation(np.resize(["A", "B", "C"], count)),
            "region": np.array(["north", "south", "east", "west", "hills"])[ids % 5],
            "time": np.exp(0.3 * x + 0.5 * frailty + 0.7 * rng.normal(size=count)),
            "event": (rng.random(count) < 0.8).astype(int),
        }
    )
    score = 0.5 * x + 0.5 * frailty + rng.normal(size=count)
    if kind == "choice":
        return data.assign(chosen=(pd.Series(score).groupby(ids).transform("max") == score) * 1)
    if kind == "spells":
        return data.assign(event=data.event * rng.integers(1, 3, count))
    return data.assign(score=score) if kind == "bivariate" else data.assign(chosen=(score > -0.4) * 1)


def model(kind, data=None, terms="x", time="time", event="event", id="id", **settings):
    data, duration = frame(kind) if data is None else data, f"{time} ~ {terms}"
    if kind == "choice":
        choice = settings.pop("choice", f"chosen ~ {terms}")
        return bc.ChoiceDuration(data, choice, duration, group=id, event=event, **settings)
    if kind == "spells":
        settings = {"formula": duration, "margin": "weibull"} | settings
        return bc.MultiSpell(data, cause=event, unit=id, **settings)
    if kind == "selection":
        return bc.Selection(data, f"chosen ~ {terms}", duration, event=event, **settings)
    pair = {"margins": (settings.pop("margin", "weibull"), "normal"), "events": (event, None)}
    return bc.Bivariate(data, duration, f"score ~ {terms}", **pair | settings)


def posterior(model):
    """The log posterior density and its gradient, as a function of the sampler's coordinates."""
    return Target(model.space, model.process.blocks).value_and_gradient


def point(model, seed=1):
    dimension = Target(model.space, model.process.blocks).dimension
    return np.random.default_rng(seed).normal(0, 0.2, dimension)


def log_density(model):
    return posterior(model)(point(model))[0]


def quietly(function, *arguments, **options):
    """So few draws rightly fail the sampler's checks."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", bc.FitWarning)
        return function(*arguments, **options)


def quick_fit(model, random_seed=1):
    return quietly(model.fit, random_seed=random_seed, **QUICK)
