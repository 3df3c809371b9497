"""Reference tables and real data, which live outside the project and may be absent."""

import os
from pathlib import Path

import pandas as pd
import pytest

SHARED = Path(os.environ.get("BAYESCOP_SHARED", Path(__file__).parents[2] / "shared"))


def shared_path(name):
    path = SHARED / name
    if not path.exists():
        pytest.skip(f"{name} is not part of the project, and is not in {SHARED}")
    return path


def read_shared(name):
    return pd.read_csv(shared_path(name))


def real_cabinets():
    columns = ["cabinet_id", "days", "event", "polarization"]
    return read_shared("data/coalitions.csv.gz").merge(read_shared("data/cabinets.csv")[columns])


CABINETS = {"choice": "formed ~ minority + status_quo", "duration": "days ~ minority + polarization"}
CABINETS |= {"event": "event", "group": "cabinet_id"}
