"""A process as a PyMC random variable, whose log density is a custom Op with one term a unit."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import _support_point
from pymc.logprob.abstract import _logprob
from pytensor.gradient import grad_undefined
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_and_cache_key
from pytensor.link.numba.dispatch.random import numba_core_rv_funcify
from pytensor.tensor import TensorVariable as Tensor
from pytensor.tensor.random.op import RandomVariable

from bayescop.likelihoods.process import Process
from bayescop.ops.callback import from_numba
from bayescop.ops.program import Program


class Distribution:
    """A distribution of arrays of one shape, given one vector of parameters."""

    name: str
    shape: tuple[int, ...]

    def logp(self, value: Tensor, parameters: Tensor) -> Tensor:
        raise NotImplementedError

    def draw(self, rng: np.random.Generator, parameters: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def support_point(self, parameters: Tensor) -> Tensor:
        raise NotImplementedError

    def variable(self, parameters: Tensor) -> Tensor:
        op = DistributionRV(self, self.name, f"(p)->({','.join(map(str, self.shape))})")
        return op(parameters, rng=pt.random.shared_rng(seed=None), return_next_rng=True)[1]


class DistributionRV(RandomVariable):
    __props__ = ("distribution", *RandomVariable.__props__)

    def __init__(
        self,
        distribution: Distribution,
        name: str,
        signature: str,
        dtype: str = "float64",
        inplace: bool = False,
    ) -> None:
        super().__init__(name=name, signature=signature, dtype=dtype, inplace=inplace)
        self.distribution, self._print_name = distribution, (name, rf"\operatorname{{{name}}}")

    def rng_fn(self, rng: np.random.Generator, parameters: np.ndarray, size: tuple | None) -> np.ndarray:
        batch = parameters.shape[:-1] if size is None else size
        parameters = np.broadcast_to(parameters, (*batch, parameters.shape[-1]))
        draws = [self.distribution.draw(rng, parameters[index]) for index in np.ndindex(batch)]
        return np.reshape(draws, (*batch, *self.distribution.shape))


@_logprob.register(DistributionRV)
def _logp(op: DistributionRV, values: list, _rng: Any, _size: Any, parameters: Tensor, **_: Any) -> Tensor:
    return op.distribution.logp(values[0], parameters)


@_support_point.register(DistributionRV)
def _start(op: DistributionRV, _variable: Tensor, _rng: Any, _size: Any, parameters: Tensor) -> Tensor:
    return op.distribution.support_point(parameters)


@numba_core_rv_funcify.register(DistributionRV)
def _draw_in_numba(op: DistributionRV, _node: Apply) -> tuple[Callable, None]:
    ndim = len(op.distribution.shape)
    draw = from_numba(op.distribution, "draw", max(ndim, 1))
    return draw if ndim else numba_njit(lambda rng, parameters: draw(rng, parameters)[0]), None


class Observed(Distribution):
    def __init__(self, process: Process) -> None:
        self.process, self.name = process, process.name
        self.data = process.as_array(process.observed)
        self.shape = self.data.shape
        self._last: tuple[np.ndarray, Program] | None = None

    def register(self, name: str, parameters: Tensor, dims: Sequence[str] | None = None) -> Tensor:
        """Add the observed variable to the current model."""
        return pm.modelcontext(None).register_rv(
            self.variable(parameters), name, observed=self.data, dims=dims
        )

    def program(self, value: np.ndarray) -> Program:
        last = self._last
        if last is None or not np.array_equal(value, last[0]):
            blocks = self.process.blocks_for(observed=self.process.as_fields(value))
            self._last = last = value.copy(), Program(blocks)
        return last[1]

    def logp(self, value: Tensor, parameters: Tensor) -> Tensor:
        return UnitLogLikelihood(self)(value, parameters)

    def draw(self, rng: np.random.Generator, parameters: np.ndarray) -> np.ndarray:
        return self.process.as_array(self.process.draw(np.array(parameters)[None], rng))[0]

    def support_point(self, parameters: Tensor) -> Tensor:
        return pt.as_tensor(self.data)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_last": None}


class _ProgramOp(Op):
    __props__ = ("observed",)

    def __init__(self, observed: Observed) -> None:
        self.observed = observed

    def evaluate(self, value: np.ndarray, vector: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def perform(self, node: Apply, inputs: list, outputs: list) -> None:
        outputs[0][0] = self.evaluate(*inputs)

    def __str__(self) -> str:
        return f"{self.observed.name}{type(self).__name__}"


class UnitLogLikelihood(_ProgramOp):
    def make_node(self, value: Tensor, parameters: Tensor) -> Apply:
        terms = pt.tensor(dtype="float64", shape=(len(self.observed.process.costs),))
        return Apply(self, [pt.as_tensor(value), pt.as_tensor(parameters)], [terms])

    def evaluate(self, value: np.ndarray, vector: np.ndarray) -> np.ndarray:
        with self.observed.program(value).workspace() as workspace:
            terms = workspace.evaluate(vector)
            return np.where(np.isnan(terms), -np.inf, terms)  # a parameter outside its range

    def pullback(self, inputs: list, outputs: list, gradients: list) -> list:
        value, parameters = inputs
        gradient = LogLikelihoodGradient(self.observed)(value, pt.concatenate([parameters, gradients[0]]))
        return [grad_undefined(self, 0, value), gradient]


class LogLikelihoodGradient(_ProgramOp):
    """Takes the parameters and then each unit's weight, as one vector."""

    def make_node(self, value: Tensor, vector: Tensor) -> Apply:
        gradient = pt.tensor(dtype="float64", shape=(self.observed.process.size,))
        return Apply(self, [value, vector], [gradient])

    def evaluate(self, value: np.ndarray, vector: np.ndarray) -> np.ndarray:
        size = self.observed.process.size
        with self.observed.program(value).workspace() as workspace:
            workspace.weights[:] = vector[size:]
            return workspace.value_and_gradient(vector[:size])[1]


@register_funcify_and_cache_key(_ProgramOp)
def _evaluate_in_numba(op: _ProgramOp, node: Apply, **_: Any) -> tuple[Callable, None]:
    return from_numba(op, "evaluate", 1), None
