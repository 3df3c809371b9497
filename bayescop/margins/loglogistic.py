"""The log-logistic (proportional odds) margin, with survival 1/(1 + (t e^-η)^shape)."""

from collections.abc import Sequence

import pytensor.tensor as pt
from pytensor.tensor import TensorVariable as Tensor

from bayescop.margins.base import Duration, positive
from bayescop.parameters.parameter import Parameter


class LogLogistic(Duration):
    name = "loglogistic"

    @property
    def parameters(self) -> Sequence[Parameter]:
        return [positive("shape")]

    @staticmethod
    def _log_survival(log_t: Tensor, eta: Tensor, shape: Tensor) -> Tensor:
        return -pt.softplus(shape * (log_t - eta))

    @staticmethod
    def _log_hazard(log_t: Tensor, eta: Tensor, shape: Tensor) -> Tensor:
        return pt.log(shape) - log_t - pt.softplus(shape * (eta - log_t))
