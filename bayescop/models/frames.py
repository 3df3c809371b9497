"""Put simulated outcomes back into a user's frame, and choose default times."""

import numpy as np
import pandas as pd

from bayescop.errors import InputError
from bayescop.likelihoods.observations import Outcomes


def default_times(outcomes: Outcomes) -> np.ndarray:
    """Across the observed outcomes, but for the longest 2%."""
    lowest, highest = outcomes.typical.min(), np.quantile(outcomes.typical, 0.98)
    return np.linspace(min(lowest, 0), highest, 101)[1:]


def with_outcomes(
    frame: pd.DataFrame, rows: np.ndarray, outcomes: Outcomes, time: str, event: str | None, upper: str | None
) -> pd.DataFrame:
    """Other rows' outcomes are missing. Simulated times are exact, and in days if they were timedeltas."""
    if event is None and not outcomes.cause.all():
        raise InputError("Some simulated times are censored, so the model needs an event column.")
    columns = {time: outcomes.time, event: outcomes.cause, upper: outcomes.time}
    frame = frame.copy()
    for name, values in columns.items():
        if name is not None:
            frame[name] = pd.Series(values, rows).reindex(range(len(frame))).to_numpy()
    return frame
