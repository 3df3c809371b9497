"""Simulate outcomes for a frame that has covariates only."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayescop.copulas.base import Seed
from bayescop.data.formulas import parse
from bayescop.data.table import Table
from bayescop.models.choice_duration import ChoiceDuration
from bayescop.models.multi_spell import MultiSpell

# A model is built from outcomes, so it gets placeholders: tiny, distinct, and all uncensored.
PLACEHOLDER = 1e-9


def _placeholder_times(count: int) -> np.ndarray:
    return np.linspace(1, 2, count) * PLACEHOLDER


def _with_unused_columns(simulated: pd.DataFrame, frame: pd.DataFrame) -> pd.DataFrame:
    return frame.assign(**{name: column.array for name, column in simulated.items()})


def simulate_choices(
    data: Any,
    choice: str,
    duration: str,
    parameters: Mapping[str, Any],
    *,
    group: str,
    event: str = "event",
    random_seed: Seed = None,
    **settings: Any,
) -> pd.DataFrame:
    """Add a choice and its duration to a frame of alternatives. `settings` are `ChoiceDuration`'s:
    `censor_time=` names a column of censoring times."""
    table = Table(data)
    shuffled = pd.Series(table.labels(group)).sample(frac=1, random_state=0)
    firsts = ~shuffled.duplicated().sort_index()  # not each set's first row, which could be special
    outcomes = {
        parse(choice).response: firsts.to_numpy(),
        parse(duration).response: _placeholder_times(len(table)),
        event: 1,
    }
    model = ChoiceDuration(
        table.frame.assign(**outcomes), choice, duration, group=group, event=event, **settings
    )
    return _with_unused_columns(model.simulate(parameters, random_seed), table.frame)


def simulate_spells(
    data: Any,
    formula: str,
    parameters: Mapping[str, Any],
    *,
    unit: str,
    risks: Sequence = (1,),
    cause: str = "cause",
    censored: Any = 0,
    tau_d: float | None = None,
    random_seed: Seed = None,
    **settings: Any,
) -> pd.DataFrame:
    """Add a time and a cause to a frame of spells. `settings` are `MultiSpell`'s: `censor_time=`
    names a column of censoring times, and with `followup=` each unit's spells go on until its window
    closes. `tau_d` draws latent times from the nested copula, and adds them as columns."""
    table = Table(data)
    if settings.get("followup") and not table.raw(unit).duplicated().any():
        # A row a unit is enough, since later spells reuse it, but a mother needs one unit with two.
        table, settings = table.take(np.r_[: len(table), 0]), settings | {"order": None}
    outcomes = {
        parse(formula).response: _placeholder_times(len(table)),
        cause: np.resize(list(risks), len(table)),
    }
    model = MultiSpell(
        table.frame.assign(**outcomes), formula, cause=cause, unit=unit, censored=None, **settings
    )
    model.settings["censored"] = censored
    simulated = model.simulate(parameters, random_seed, tau_d=tau_d)
    has_new_rows = model.follow_up is not None and tau_d is None
    return simulated if has_new_rows else _with_unused_columns(simulated, table.frame)
