"""Parameters as PyMC variables: on the user's scale, with a transform to the sampler's."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform
from pytensor.tensor import TensorVariable as Tensor
from scipy import sparse

from bayescop.likelihoods.variables import Distribution
from bayescop.parameters.parameter import Parameter, Piece
from bayescop.parameters.space import Space


def _times(matrix: sparse.sparray | None, vector: Tensor) -> Tensor:
    if matrix is None:
        return vector
    cells = matrix.tocoo()
    return pt.zeros(matrix.shape[0])[cells.row].inc(cells.data * vector[cells.col])


class Free(Distribution, Transform):
    """A parameter's prior and its transform. Their one input is its spread, or 1."""

    def __init__(self, parameter: Parameter) -> None:
        self.parameter, self.shape, self.ndim_supp = (parameter, parameter.shape, len(parameter.shape))
        self.name = "".join(dict.fromkeys(piece.prior.distribution for piece in parameter.pieces))

    def _by_piece(self, function: Callable[[Piece, Tensor], Tensor], vector: Tensor) -> Tensor:
        pieces = self.parameter.pieces
        joined = pt.concatenate([function(piece, vector[piece.index]) for piece in pieces])
        return joined[np.argsort(np.concatenate([piece.index for piece in pieces]))]

    def _stretch(self, spread: Tensor) -> Tensor:
        return pt.repeat(spread, self.parameter.size // spread.shape[0]) if self.parameter.spread else 1.0

    def _released(self, value: Tensor, spread: Tensor) -> Tensor:
        return self.parameter.release(value.ravel() / self._stretch(spread))

    def _mixed(self, point: Tensor) -> Tensor:
        values = self._by_piece(lambda piece, x: piece.link.value(x), point)
        return _times(self.parameter.mixing, values)

    def _log_volume(self, mixed: Tensor, spread: Tensor) -> Tensor:
        """The log Jacobian from mixed values to the user's."""
        ball = self.parameter.ball
        return pt.log(self._stretch(spread)).sum() + (ball.log_jacobian(mixed) if ball else 0.0)

    def logp(self, value: Tensor, parameters: Tensor) -> Tensor:
        def within_bounds(piece: Piece, x: Tensor) -> Tensor:
            return pt.switch((x >= piece.bounds[0]) & (x <= piece.bounds[1]), piece.log_prior(x), -np.inf)

        mixed = self._released(value, parameters)
        total = self._by_piece(within_bounds, _times(self.parameter.unmixing, mixed)).sum()
        return pt.switch(total > -np.inf, total - self._log_volume(mixed, parameters), -np.inf)

    def draw(self, rng: np.random.Generator, parameters: np.ndarray) -> np.ndarray:
        values = self.parameter.draw(1, rng).reshape(len(parameters), -1) * parameters[:, None]
        return values.reshape(self.shape)

    def support_point(self, parameters: Tensor) -> Tensor:
        return self.backward(pt.zeros(self.parameter.free_size), parameters)

    def forward(self, value: Tensor, *inputs: Any) -> Tensor:
        unmixed = _times(self.parameter.unmixing, self._released(value, inputs[-1]))
        point = self._by_piece(lambda piece, x: piece.link.inverse(x), unmixed)
        return pt.specify_shape(point, self.parameter.free_size)

    def backward(self, value: Tensor, *inputs: Any) -> Tensor:
        squeezed = self.parameter.squeeze(self._mixed(value))
        return (squeezed * self._stretch(inputs[-1])).reshape(self.shape)

    def log_jac_det(self, value: Tensor, *inputs: Any) -> Tensor:
        slopes = self._by_piece(lambda piece, x: piece.link.log_slope(x), value)
        return slopes.sum() + self._log_volume(self._mixed(value), inputs[-1])


def register_space(space: Space) -> Tensor:
    """Add every parameter to the current model, and return them as one vector."""
    model = pm.modelcontext(None)
    flat: dict[str, Tensor] = {}
    for parameter in space:
        free = Free(parameter)
        model.add_coords({dim: list(labels) for dim, labels in parameter.coords.items()})
        variable = free.variable(flat[parameter.spread] if parameter.spread else pt.ones(1, dtype="float64"))
        model.register_rv(variable, parameter.name, dims=tuple(parameter.coords), default_transform=free)
        flat[parameter.name] = variable.ravel()
    return pt.concatenate(list(flat.values()))
