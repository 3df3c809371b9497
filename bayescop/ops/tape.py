"""Record a computation on vectors as instructions for `machine`, with its reverse pass."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from bayescop.ops import machine
from bayescop.ops.kernels import WIDTH, padded


class Region(IntEnum):
    """The parts of a workspace. An adjoint's region is the one after its value's."""

    VALUE, ADJOINT, INPUT, INPUT_ADJOINT, SCRATCH, TERMS, WEIGHTS = range(1, 8)


class Place(NamedTuple):
    """An address that is known once a workspace exists."""

    region: Region
    offset: int


type Instruction = tuple[int | Place, ...]


class Tape:
    """The instructions of `function(vector of length input_size)`, which gives `outputs`."""

    def __init__(self, function: Callable[[Node], Any], input_size: int) -> None:
        self.input_size = input_size
        self.forward: list[Instruction] = []
        self.backward: list[Instruction] = []  # to be run from the last to the first
        self.sizes = dict.fromkeys([Region.VALUE, Region.SCRATCH], 0)
        self._constants: list[np.ndarray] = []
        results = function(Node(self, Place(Region.INPUT, 0), input_size))
        self.outputs: tuple[Node, ...] = results if isinstance(results, tuple) else (results,)

    def allocate(self, size: int, region: Region = Region.VALUE) -> Place:
        place = Place(region, self.sizes[region])
        self.sizes[region] += max(-(-size // WIDTH), 1) * WIDTH
        return place

    def zeros(self, size: int) -> Node:
        node = Node(self, self.allocate(size), size)
        self.forward.append((machine.ZERO, size, node.value))
        return node

    def keep(self, array: np.ndarray) -> int:
        """The address of a constant, which lives as long as the tape."""
        self._constants.append(array)
        return array.ctypes.data

    def indices(self, array: np.ndarray) -> int:
        return self.keep(np.ascontiguousarray(array, dtype=np.int32))

    def address(self, operand: Node | np.ndarray) -> Place | int:
        return operand.value if isinstance(operand, Node) else self.keep(padded(operand))


@dataclass(eq=False)
class Node:
    """A vector on a tape. Arrays and other nodes of its length can be added to it."""

    tape: Tape
    value: Place
    size: int

    __array_ufunc__ = None  # makes `array + node` call the node's method

    @property
    def adjoint(self) -> Place:
        return Place(Region(self.value.region + 1), self.value.offset)

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: Any) -> Node:
        index = index[-1] if isinstance(index, tuple) else index  # `[..., rows]`, as for draws
        if isinstance(index, slice):
            start, stop, _ = index.indices(self.size)
            place = self.value._replace(offset=self.value.offset + start)
            return Node(self.tape, place, stop - start)
        return self.tape.zeros(len(index)).add_sparse(self, np.arange(len(index)), index)

    def __add__(self, other: Node | np.ndarray) -> Node:
        return self.tape.zeros(self.size).add(self).add(other)

    def __sub__(self, other: Node | np.ndarray) -> Node:
        return self.tape.zeros(self.size).add(self).add(other, machine.SUBTRACT)

    def __neg__(self) -> Node:
        return self.tape.zeros(self.size).add(self, machine.SUBTRACT)

    __radd__ = __add__

    def add(self, other: Node | np.ndarray, operation: int = machine.ADD) -> Node:
        """Add in place, which is right only until something has read this node."""
        if len(other) != self.size:
            raise ValueError(f"Can't add vectors of lengths {self.size} and {len(other)}.")
        self.tape.forward.append((operation, self.size, self.value, self.tape.address(other)))
        if isinstance(other, Node):
            self.tape.backward.append((operation, self.size, other.adjoint, self.adjoint))
        return self

    def add_at(self, rows: np.ndarray, other: Node | np.ndarray) -> Node:
        """`self[rows] += other`, in place as `add` is."""
        return self.add_sparse(other, rows, np.arange(len(rows)))

    def add_sparse(
        self,
        other: Node | np.ndarray,
        rows: np.ndarray,
        columns: np.ndarray,
        weights: np.ndarray | None = None,
    ) -> Node:
        """`self[rows] += weights * other[columns]`, in place as `add` is."""
        for index, size in ((rows, self.size), (columns, len(other))):
            if len(index) and not 0 <= index.min() <= index.max() < size:
                raise IndexError(f"An index is outside a vector of length {size}.")
        tape, count = self.tape, len(rows)
        to, of = tape.indices(rows), tape.indices(columns)
        by = 0 if weights is None else tape.address(weights)
        tape.forward.append((machine.SPARSE, count, self.value, tape.address(other), to, of, by))
        if isinstance(other, Node):
            tape.backward.append((machine.SPARSE, count, other.adjoint, self.adjoint, of, to, by))
        return self


def _tape_of(operands: Sequence[Any]) -> Tape:
    return next(operand.tape for operand in operands if isinstance(operand, Node))


def record_kernel(kernel: int, arguments: Sequence[Any], constant: Sequence[int] = ()) -> Node:
    """Run a kernel that also gives its derivative in each node, those numbered `constant` apart."""
    tape = _tape_of(arguments)
    operands = [x if isinstance(x, Node) else np.ravel(x) for x in arguments]
    (size,) = np.broadcast_shapes(*((len(operand),) for operand in operands))
    result = Node(tape, tape.allocate(size), size)
    inputs = [word for x in operands for word in (tape.address(x), int(len(x) > 1))]
    slopes = []
    for index, node in enumerate(operands):
        if isinstance(node, Node) and index not in constant:
            slopes.append(tape.allocate(size, Region.SCRATCH))
            operation = machine.MULTIPLY if node.size == size else machine.DOT
            tape.backward.append((operation, size, node.adjoint, result.adjoint, slopes[-1]))
    tape.forward.append((machine.KERNEL, kernel, size, *inputs, result.value, *slopes))
    return result


def linear(matrix: Any, vector: Any) -> Any:
    """`matrix @ vector`, dense or sparse, whichever is faster. An array holds a vector a row."""
    if not isinstance(vector, Node):
        return np.ascontiguousarray(vector @ matrix.T)
    tape, (rows, columns) = vector.tape, matrix.shape
    if columns != vector.size:
        raise ValueError(f"Can't multiply {columns} columns by a vector of length {vector.size}.")
    result = tape.zeros(rows)
    if sparse.issparse(matrix):
        entries = sparse.csc_array(matrix).tocoo()
        if entries.nnz < 0.12 * rows * columns:
            return result.add_sparse(vector, entries.row, entries.col, entries.data)
        matrix = entries.toarray()
    shape = (tape.keep(np.asfortranarray(matrix, dtype=float)), columns)
    tape.forward.append((machine.DENSE, rows, result.value, vector.value, *shape))
    tape.backward.append((machine.DENSE_TRANSPOSED, rows, vector.adjoint, result.adjoint, *shape))
    return result


def concatenate(parts: Sequence[Any]) -> Any:
    if not any(isinstance(part, Node) for part in parts):
        return np.concatenate(parts, axis=-1)
    result = _tape_of(parts).zeros(sum(len(part) for part in parts))
    start = 0
    for part in parts:
        result[start : start + len(part)].add(part)
        start += len(part)
    return result


def scatter(size: int, parts: Sequence[tuple[np.ndarray, Node | np.ndarray]]) -> Node:
    """A vector in which each part's values are added at that part's rows."""
    result = _tape_of([values for _, values in parts]).zeros(size)
    for rows, values in parts:
        result.add_at(rows, values)
    return result


def add_up(parts: Sequence[Any]) -> Any:
    if len(parts) == 1 or not isinstance(parts[0], Node):
        return sum(parts[1:], parts[0])
    result = parts[0].tape.zeros(parts[0].size)
    for part in parts:
        result.add(part)
    return result


def rows_of(values: Any, rows: np.ndarray) -> Any:
    """Some rows of a vector. A single value stands for every row."""
    size = values.size if isinstance(values, Node) else np.atleast_1d(values).shape[-1]
    return values if size == 1 else values[..., rows]
