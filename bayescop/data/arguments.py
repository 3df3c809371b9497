"""Check the arguments that are not data."""

from collections.abc import Callable, Collection, Iterable
from difflib import get_close_matches
from inspect import signature
from numbers import Integral, Real
from typing import Any

from bayescop.data.table import listed
from bayescop.errors import InputError


def options_of(*functions: Callable) -> list[str]:
    """The names of their parameters that have defaults."""
    parameters = (x for function in functions for x in signature(function).parameters.values())
    return list(dict.fromkeys(x.name for x in parameters if x.default is not x.empty))


def check_options(options: Iterable[str], caller: str, known: Collection[str]) -> None:
    """Refuse unknown keywords in the words of what the user called, not of what they are passed to."""
    if unknown := [name for name in options if name not in known]:
        close = get_close_matches(unknown[0], known, 1)
        hint = f" Did you mean {close[0]!r}?" if close else f" It takes {listed(known, 20)}." * bool(known)
        raise InputError(f"{caller} has no option {unknown[0]!r} here.{hint}")


def check_count(name: str, value: Any, least: int) -> None:
    if not isinstance(value, Integral) or value < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")


def check_share(name: str, value: Any) -> None:
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise InputError(f"{name} must lie between 0 and 1, not {value!r}.")
