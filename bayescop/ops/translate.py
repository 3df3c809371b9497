"""From a PyTensor graph of elementwise operations to lanes."""

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from hashlib import sha256

import pytensor.scalar as ps
from pytensor.gradient import DisconnectedGrad
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.elemwise import Elemwise

from bayescop.ops import elementary
from bayescop.ops.lanes import Lanes
from bayescop.ops.primitives import Primitive, scipy_function

log_gamma = elementary.with_slope(lambda x, _: scipy_function("psi").emit(x))(
    lambda x: scipy_function("gammaln").emit(x)
)


def _power(base: Lanes, exponent: Lanes) -> Lanes:
    x, y = base.plain, exponent.plain
    value = x.intrinsic("pow", y)
    return value.depending_on(
        (base, lambda tangent: tangent * y * x.intrinsic("pow", y - 1)),
        (exponent, lambda tangent: tangent * value * elementary.log(x)),
    )


def _relation(symbol: str) -> Callable[[Lanes, Lanes], Lanes]:
    return lambda x, y: x.compare(symbol, y)


RULES: dict[type, Callable[..., Lanes]] = {
    ps.Add: lambda *terms: reduce(operator.add, terms),
    ps.Mul: lambda *factors: reduce(operator.mul, factors),
    ps.Sub: operator.sub,
    ps.TrueDiv: operator.truediv,
    ps.Neg: operator.neg,
    ps.Reciprocal: lambda x: 1 / x,
    ps.Sqr: lambda x: x * x,
    ps.Pow: _power,
    ps.Sqrt: elementary.square_root,
    ps.Abs: elementary.absolute,
    ps.Sign: lambda x: (x > 0) - (x < 0),
    ps.Floor: lambda x: x.intrinsic("floor"),
    ps.Exp: elementary.exp,
    ps.Expm1: elementary.expm1,
    ps.Log: elementary.log,
    ps.Log1p: elementary.log1p,
    ps.Log1mexp: elementary.log1mexp,
    ps.Sigmoid: elementary.sigmoid,
    ps.Softplus: elementary.softplus,
    ps.Erf: lambda x: 1 - elementary.erfc(x),
    ps.Erfc: elementary.erfc,
    ps.Erfcx: elementary.erfcx,
    ps.GammaLn: log_gamma,
    ps.Sin: elementary.with_slope(lambda x, _: x.intrinsic("cos"))(lambda x: x.intrinsic("sin")),
    ps.Cos: elementary.with_slope(lambda x, _: -x.intrinsic("sin"))(lambda x: x.intrinsic("cos")),
    ps.ArcSin: elementary.with_slope(lambda x, _: 1 / elementary.square_root((1 - x) * (1 + x)))(
        lambda x: x.intrinsic("asin")
    ),
    ps.Maximum: lambda x, y: (x < y).choose(y, x),
    ps.Minimum: lambda x, y: (x > y).choose(y, x),
    ps.Switch: Lanes.choose,
    ps.LT: _relation("<"),
    ps.LE: _relation("<="),
    ps.GT: _relation(">"),
    ps.GE: _relation(">="),
    ps.EQ: _relation("=="),
    ps.NEQ: _relation("!="),
    ps.IsInf: lambda x: elementary.absolute(x).compare("==", float("inf")),
    ps.AND: lambda x, y: x.choose(y, 0),
    ps.OR: lambda x, y: x.choose(1, y),
    ps.Invert: lambda x: 1 - x,
    ps.Cast: lambda x: x,
    ps.Identity: lambda x: x,
    ps.Second: lambda _, y: y,
}


def _operands(node: Apply) -> list[Variable]:
    # PyMC's checks of a prior's parameters are made once, when the prior is stated.
    return node.inputs[:1] if isinstance(node.op, CheckAndRaise) else node.inputs


def _in_order(output: Variable) -> Iterator[Variable]:
    """Every variable that the output needs, each after its operands."""
    seen, stack = set(), [output]
    while stack:
        variable = stack[-1]
        waiting = [x for x in _operands(variable.owner) if x not in seen] if variable.owner else []
        if waiting:
            stack.extend(waiting)
        elif stack.pop() not in seen:
            seen.add(variable)
            yield variable


def _rule(node: Apply) -> tuple[str, Callable[..., Lanes]]:
    """The name of a node's operation, and how to emit it."""
    if isinstance(node.op, DisconnectedGrad):
        return "constant", lambda x: x.plain
    if isinstance(node.op, CheckAndRaise):
        return "same", lambda x: x
    op = node.op.scalar_op if isinstance(node.op, Elemwise) else node.op
    if isinstance(op, Primitive):
        return op.key, op.emit
    if type(op) not in RULES:
        raise NotImplementedError(f"A formula can't use {op}: add it to ops/translate.py.")
    if isinstance(op, ps.GammaLn):  # a cached kernel needs these linked too
        scipy_function("gammaln"), scipy_function("psi")
    return type(op).__name__, RULES[type(op)]


def fingerprint(inputs: Sequence[Variable], output: Variable) -> str:
    """A hash of what the graph computes, so an edited formula never meets a stale kernel."""
    position = {variable: index for index, variable in enumerate(inputs)}
    lines = [str(len(inputs))]
    for variable in _in_order(output):
        if isinstance(variable, Constant):
            lines.append(repr(float(variable.data)))
        elif variable.owner:
            operands = [position[operand] for operand in _operands(variable.owner)]
            lines.append(f"{_rule(variable.owner)[0]}{operands}")
        position.setdefault(variable, len(position))
    return sha256(f"{lines}{position[output]}".encode()).hexdigest()[:32]


def translate(inputs: Sequence[Variable], output: Variable, values: Sequence[Lanes]) -> Lanes:
    known = dict(zip(inputs, values, strict=True))
    for variable in _in_order(output):
        if isinstance(variable, Constant):
            known[variable] = values[0].lift(float(variable.data))
        elif variable.owner:
            operands = [known[operand] for operand in _operands(variable.owner)]
            known[variable] = _rule(variable.owner)[1](*operands)
    return known[output]
