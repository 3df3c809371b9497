"""Data with known parameters, in the shapes of the two papers' applications."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

import bayescop as bc

CHOICE, DURATION = "formed ~ minority + status_quo", "days ~ minority + polarization"
CABINET_COLUMNS = {"group": "cabinet_id", "event": "event"}
CABINET_TRUTH = {
    "beta_choice": {"minority": -1.0, "status_quo": 3.0},
    "beta": {"Intercept": 7.0, "minority": -0.4, "polarization": -0.3},
}
THETA = 0.6

UNEMPLOYMENT = "time ~ female + german + educ"
PEOPLE = (1137, 486, 559)  # with one, two and three spells, as in Lo, Mammen and Wilke's Table 4
EXITS = {  # near that table's estimates: sigma, then the intercept and the three slopes
    "new employer": (1.48, 6.2, 1.2, -0.14, -0.24),
    "recall": (1.19, 5.1, 0.0, 0.13, 0.0),
    "other sector": (1.70, 6.25, 0.0, 0.15, 0.12),
    "other benefits": (1.26, 5.45, 0.18, 0.86, 0.19),
    "unknown": (1.5, 6.0, 0.0, 0.0, 0.0),
}
TAU_M = 0.076


def potential_coalitions(cabinets: int, most_parties: int, rng: np.random.Generator) -> pd.DataFrame:
    """A row for each non-empty subset of the parties in each parliament."""
    parliaments = []
    for parties in rng.integers(3, most_parties + 1, cabinets):
        is_member = np.arange(1, 2**parties)[:, None] & (1 << np.arange(parties)) > 0
        seats, count = rng.dirichlet(np.full(parties, 3.0)), len(is_member)
        columns = {
            "cabinet_id": np.full(count, len(parliaments) + 1),
            "members": [" ".join(np.array(list("ABCDEFGH"))[:parties][row]) for row in is_member],
            "minority": (is_member @ seats <= 0.5).astype(int),
            "status_quo": (np.arange(count) == rng.integers(count)).astype(int),
            "polarization": np.full(count, rng.gamma(4, 0.25)),
            "max_days": np.full(count, rng.uniform(1100, 1826)),
        }
        parliaments.append(columns)
    return pd.DataFrame({x: np.concatenate([each[x] for each in parliaments]) for x in columns})


def coalitions(
    seed: int,
    cabinets: int = 432,
    theta: float = THETA,
    most_parties: int = 5,
    margin: str = "weibull",
    spread: Mapping[str, Any] | None = None,
) -> pd.DataFrame:
    """Formation and duration joined by nm(1,2), and censored when the legal term ends. `spread`
    holds the margin's own parameters."""
    rng = np.random.default_rng(seed)
    return bc.simulate_choices(
        potential_coalitions(cabinets, most_parties, rng),
        CHOICE,
        DURATION,
        {**CABINET_TRUTH, **(spread or {"shape": 1.3}), "theta": theta},
        **CABINET_COLUMNS,
        copula="nm(1,2)",
        margin=margin,
        censor_time="max_days",
        random_seed=rng,
    )


def cabinet_model(data: pd.DataFrame, **settings: Any) -> bc.ChoiceDuration:
    return bc.ChoiceDuration(data, CHOICE, DURATION, **CABINET_COLUMNS, **settings)


def empty_spells(units: Sequence[int]) -> pd.DataFrame:
    """A row for each spell, given the numbers of units with one spell, two spells and so on."""
    sizes = np.repeat(1 + np.arange(len(units)), units)
    spells = pd.DataFrame({"unit": np.repeat(np.arange(len(sizes)), sizes)})
    return spells.assign(spell=spells.groupby("unit").cumcount() + 1)


def unemployment(seed: int, people: Sequence[int] = PEOPLE) -> pd.DataFrame:
    """Uncensored spells in days with five exits, log-normal margins and a Gumbel mother."""
    rng, spells = np.random.default_rng(seed), empty_spells(people)
    for name, share in {"female": 0.12, "german": 0.93, "educ": 0.6}.items():
        spells[name] = rng.binomial(1, share, sum(people))[spells.unit]
    truth = {
        "sigma": {name: values[0] for name, values in EXITS.items()},
        "beta": {name: values[1:] for name, values in EXITS.items()},
        "tau": TAU_M,
    }
    return bc.simulate_spells(spells, UNEMPLOYMENT, truth, unit="unit", risks=list(EXITS), random_seed=rng)
