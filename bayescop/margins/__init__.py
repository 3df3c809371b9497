"""The registry of margins."""

from typing import Any

from bayescop.errors import InputError
from bayescop.margins.base import Duration, Margin
from bayescop.margins.gompertz import Gompertz
from bayescop.margins.loglogistic import LogLogistic
from bayescop.margins.lognormal import LogNormal
from bayescop.margins.normal import Normal
from bayescop.margins.ordinal import Binary, Ordinal
from bayescop.margins.ranks import Ranks
from bayescop.margins.spline import Spline
from bayescop.margins.student import StudentT
from bayescop.margins.weibull import Exponential, Weibull

MARGINS: dict[str, type[Margin]] = {
    margin.name: margin
    for margin in (
        Binary,
        Exponential,
        Gompertz,
        LogLogistic,
        LogNormal,
        Normal,
        Ordinal,
        Ranks,
        Spline,
        StudentT,
        Weibull,
    )
}


def margin(name: str, kind: type[Margin] = Duration) -> Any:
    """A margin by name, from among those of one kind."""
    choices = {key: value for key, value in MARGINS.items() if issubclass(value, kind)}
    key = str(name).lower().replace("-", "").replace(" ", "")
    if key not in choices:
        raise InputError(f"Unknown margin {name!r}. Choose from {', '.join(choices)}.")
    return choices[key]()
