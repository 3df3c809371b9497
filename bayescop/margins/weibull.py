"""The Weibull margin, with cumulative hazard (t e^-η)^shape, and its exponential case."""

from collections.abc import Sequence

import pytensor.tensor as pt
from pytensor.tensor import TensorVariable as Tensor

from bayescop.margins.base import Duration, positive
from bayescop.parameters.parameter import Parameter


class Weibull(Duration):
    name = "weibull"

    @property
    def parameters(self) -> Sequence[Parameter]:
        return [positive("shape")]

    @staticmethod
    def _log_survival(log_t: Tensor, eta: Tensor, shape: Tensor) -> Tensor:
        return -pt.exp(shape * (log_t - eta))

    @staticmethod
    def _log_hazard(log_t: Tensor, eta: Tensor, shape: Tensor) -> Tensor:
        return pt.log(shape) + (shape - 1) * (log_t - eta) - eta


class Exponential(Weibull):
    name = "exponential"
    constants = (1.0,)

    @property
    def parameters(self) -> Sequence[Parameter]:
        return []
