"""Let PyTensor's Numba backend call Python, for Ops whose work is already compiled."""

from collections.abc import Callable

import numba
from pytensor.link.numba.dispatch.basic import numba_njit


def from_numba(function: Callable, ndim: int) -> Callable:
    """A jitted function of two arguments, which gives `function`'s array of doubles."""
    returned = numba.types.Array(numba.float64, ndim, "C")

    @numba_njit
    def call(first, second):  # type: ignore[no-untyped-def]
        with numba.objmode(result=returned):
            result = function(first, second)
        return result  # noqa: RET504 (objmode needs the name)

    return call
