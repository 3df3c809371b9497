"""Read the order of a unit's spells, and what ends its follow-up."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayescop.data.limits import check_size
from bayescop.data.table import Table, listed
from bayescop.likelihoods.follow_up import FollowUp
from bayescop.likelihoods.observations import Groups, Outcomes


def read_units(
    table: Table, unit: str, order: str | None, outcomes: Outcomes, terminal: Sequence[int]
) -> Groups:
    """Without an order, rows keep theirs, but for a late entry first and a closing spell last."""
    ids = table.labels(unit)
    if order is None:
        within = np.isin(outcomes.cause, [0, *terminal]).astype(int) - (outcomes.entry > 0)
    else:
        is_date = table.raw(order).dtype.kind == "M"
        within = table.labels(order).codes if is_date else table.numbers(order)
        repeated = pd.DataFrame({"unit": ids.codes, "order": within}).duplicated(keep=False)
        table.refuse(
            order, repeated, "repeats within a unit", "Number each unit's spells, and drop duplicated rows."
        )
    groups = Groups.of(ids, within)
    longest = listed([groups.labels[groups.sizes.argmax()]])
    check_size(
        groups.sizes.max(),
        "spells in one unit",
        f"Unit {longest} of column {unit!r}",
        "Is it the right column?",
    )
    return groups


def read_follow_up(
    table: Table, settings: Mapping[str, Any], groups: Groups, outcomes: Outcomes, terminal: Sequence[int]
) -> FollowUp | None:
    """How observation ends, if that decides the number of spells; None if the number is fixed."""
    is_last = np.zeros(len(table), bool)
    is_last[groups.last_rows] = True
    closes = np.isin(outcomes.cause, [0, *terminal])
    if settings["followup"] is None and not terminal:
        long_units_close = closes[groups.last_rows][groups.sizes > 1]
        is_sequence = not (closes & ~is_last).any() and 2 * long_units_close.sum() > len(long_units_close)
        return FollowUp(groups, outcomes) if is_sequence and settings["censor_time"] is None else None
    table.refuse(
        settings["cause"],
        np.isin(outcomes.cause, terminal) & ~is_last,
        "has a terminal cause before the unit's last spell",
        "Check order= and terminal=.",
    )
    if (name := settings["followup"]) is None:
        return FollowUp(groups, outcomes, terminal)
    window = table.numbers(name)
    windows = window[groups.first_rows]
    table.refuse(
        name, window != windows[groups.codes], "changes within a unit", "Give each unit's whole window."
    )
    watched = np.bincount(groups.codes, outcomes.time - outcomes.entry)
    table.refuse(
        name,
        (watched > windows * (1 + 1e-6))[groups.codes],
        "is less than the sum of the unit's spells",
        "Give it in the unit of the times, and rounded as they are.",
    )
    return FollowUp(groups, outcomes, terminal, windows)
