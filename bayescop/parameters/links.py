"""Maps from the real line onto a parameter's range."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import inf, isfinite
from typing import Self

import numpy as np
import pytensor.tensor as pt

from bayescop.ops.formula import Formula, Values


class Curve:
    """The formulas of `base + stretch * rise(x + shift)`."""

    def __init__(self, rise: Callable, log_slope: Callable, inverse: Callable) -> None:
        self.value = Formula(lambda x, a, b, shift: a + b * rise(x + shift), name="link")
        self.log_slope = Formula(
            lambda x, _, b, shift: pt.log(pt.abs(b)) + log_slope(x + shift), name="link_log_slope"
        )
        self.inverse = Formula(lambda y, a, b, shift: inverse((y - a) / b) - shift, name="unlink")


CURVES = {
    "linear": Curve(lambda x: x, lambda _: 0.0, lambda y: y),
    "exponential": Curve(pt.exp, lambda x: x, pt.log),
    "logistic": Curve(
        pt.sigmoid, lambda x: -pt.softplus(x) - pt.softplus(-x), lambda y: pt.log(y) - pt.log1p(-y)
    ),
    "sinh": Curve(
        lambda x: (pt.expm1(x) - pt.expm1(-x)) / 2,
        lambda x: x + pt.softplus(-2 * x) - np.log(2),
        lambda y: pt.switch(y < 0, -1.0, 1.0) * pt.log(pt.abs(y) + pt.sqrt(1 + y * y)),
    ),
}


@dataclass(frozen=True)
class Link:
    curve: str
    base: Values
    stretch: Values
    shift: Values = 0.0

    @classmethod
    def onto(cls, lower: float, upper: float, scale: Values = 1.0, line: str = "linear") -> Self:
        """A link onto (lower, upper). `scale` is the size of a step where the range sets none."""
        if isfinite(lower) and isfinite(upper):
            return cls("logistic", lower, upper - lower)
        if lower > -inf:
            return cls("exponential", lower, scale)
        return cls("exponential", upper, -scale) if upper < inf else cls(line, 0.0, scale)

    def starting_at(self, value: Values) -> Self:
        """Shift the link so that 0 maps to `value`, wherever that is inside the range."""
        shift = self.inverse(value)
        return replace(self, shift=np.where(np.isfinite(shift), shift, 0.0))

    @property
    def constants(self) -> tuple[Values, Values, Values]:
        return self.base, self.stretch, self.shift

    def value(self, x: Values) -> Values:
        return CURVES[self.curve].value(x, *self.constants)

    def log_slope(self, x: Values) -> Values:
        return CURVES[self.curve].log_slope(x, *self.constants)

    def inverse(self, value: Values) -> Values:
        return CURVES[self.curve].inverse(value, *self.constants)
