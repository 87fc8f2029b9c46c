"""The operators that become expressions.

sin and cos are not among them, as ours give NaN from 2^22 on, where PyTorch's go on.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import fx

from .._nodes import shape_of, tensor_of
from .views import axis_of, part_of
from .writer import Writer, require, translates

aten = torch.ops.aten


def _scaled(term: str, factor: Any) -> str:
    return term if factor == 1 else f"{term} * {factor}"


def _clamp(x: str, least: Any = None, most: Any = None) -> str:
    if (least, most) == (0, 6):
        return f"relu6({x})"
    x = x if least is None else f"max({x}, {least})"
    return x if most is None else f"min({x}, {most})"


def _divide(x: str, y: Any, rounding_mode: str | None = None) -> str:
    require(rounding_mode is None, "it rounds its quotient")
    return f"{x} / {y}"


def _power(x: Any, exponent: Any) -> str:
    forms = {-2: "1 / ({0} * {0})", -1: "1 / {0}", -0.5: "rsqrt({0})", 0.5: "sqrt({0})"}
    forms |= {count: " * ".join(["{0}"] * count) for count in (1, 2, 3, 4)}
    require(exponent in forms, "its exponent is not a small whole number or a half")
    return forms[exponent].format(x)


def _softplus(x: str, beta: float, threshold: float) -> str:
    smooth = f"softplus({x})" if beta == 1 else f"softplus({x} * {beta}) / {beta}"
    # From 20 on, the two sides are equal in f32.
    return smooth if threshold >= 20 else f"where({x} * {beta} > {threshold}, {x}, {smooth})"


def _elu(x: str, alpha: float, scale: float, input_scale: float) -> str:
    if alpha == scale == input_scale == 1:
        return f"elu({x})"
    require(input_scale > 0, "its input's scale is negative")
    return f"where({x} > 0, {x} * {scale}, elu({x} * {input_scale}) * {alpha * scale})"


_SAME_NAME = "abs erf exp log mish relu rsqrt sigmoid silu sqrt tanh".split()

# Each gets the operator's arguments, with names in place of tensors.
_EXPRESSIONS: dict[Any, Callable[..., str]] = {
    **{getattr(aten, name).default: f"{name}({{}})".format for name in _SAME_NAME},
    aten.add: lambda x, y, alpha: f"{x} + {_scaled(y, alpha)}",
    aten.addcmul: lambda x, a, b, value: f"{x} + {_scaled(f'{a} * {b}', value)}",
    aten.clamp: _clamp,
    aten.clamp_max: lambda x, most: _clamp(x, most=most),
    aten.clamp_min: _clamp,
    aten.div: _divide,
    aten.elu: _elu,
    aten.gelu: lambda x, form: f"gelu({x})" if form == "none" else f"gelu_tanh({x})",
    aten.hardsigmoid: "hsigmoid({})".format,
    aten.hardswish: "hswish({})".format,
    aten.hardtanh: _clamp,
    aten.leaky_relu: "leaky_relu({}, {})".format,
    aten.masked_fill: "where({1}, {2}, {0})".format,
    aten.maximum: "max({}, {})".format,
    aten.minimum: "min({}, {})".format,
    aten.mul: "{} * {}".format,
    aten.neg: "-{}".format,
    aten.pow.Tensor_Scalar: _power,
    aten._prelu_kernel: "where({0} > 0, {0}, {0} * {1})".format,
    aten.reciprocal: "1 / {}".format,
    aten.rsub: lambda x, y, alpha: f"{y} - {_scaled(x, alpha)}",
    aten.softplus: _softplus,
    aten.sub: lambda x, y, alpha: f"{x} - {_scaled(y, alpha)}",
    aten.where.self: "where({}, {}, {})".format,
}

_COMPARISONS = {
    aten.eq: "==",
    aten.ne: "!=",
    aten.lt: "<",
    aten.le: "<=",
    aten.gt: ">",
    aten.ge: ">=",
}


def number_in(argument: Any) -> Any:
    """The number itself, if a node only wraps one."""
    if not isinstance(argument, fx.Node) or argument.target is not aten.scalar_tensor.default:
        return argument
    number = argument.args[0]
    is_exact = tensor_of(argument).dtype == torch.float32 or number in (0, 1, math.inf, -math.inf)
    return number if is_exact else argument


def _term(w: Writer, argument: Any) -> Any:
    argument = number_in(argument)
    if isinstance(argument, fx.Node):
        if w.dtype_of(argument) != torch.bool:
            w.float_type_of(argument)
        return w.name(argument)
    if isinstance(argument, float | complex):
        require(
            isinstance(argument, float) and not math.isnan(argument),
            "it takes a NaN or a complex number",
        )
    return int(argument) if isinstance(argument, bool) else argument


def _pointwise(expression: Callable[..., str], w: Writer, node: fx.Node, *arguments: Any) -> str:
    dtype = w.float_type_of(node)
    text = expression(*(_term(w, argument) for argument in arguments))
    types = {w.dtype_of(x) for x in map(number_in, arguments) if isinstance(x, fx.Node)}
    # A statement that names its type is rounded to it, which would keep it from being fused.
    return w.compute(text, None if types - {torch.bool} == {dtype} else dtype)


def _compare(symbol: str, w: Writer, node: fx.Node, x: fx.Node, y: Any) -> str:
    # PyTorch first rounds a number to the tensor's type.
    is_exact = w.dtype_of(y) == w.dtype_of(x) if isinstance(y, fx.Node) else y in range(-256, 257)
    is_wide = w.float_type_of(x) == torch.float32 and (shape_of(x) or not isinstance(y, fx.Node))
    require(is_wide or is_exact, "it compares rounded values")
    return w.compute(f"{_term(w, x)} {symbol} {_term(w, y)}", torch.bool)


for _operator, _expression in _EXPRESSIONS.items():
    translates(_operator)(partial(_pointwise, _expression))
for _operator, _symbol in _COMPARISONS.items():
    translates(_operator)(partial(_compare, _symbol))


@translates(aten._to_copy.default, torch.ops.prims.convert_element_type.default)
def _convert(w: Writer, node: fx.Node, x: fx.Node, *_: Any) -> str:
    _term(w, x)
    return w.cast(x, w.float_type_of(node))


@translates(aten.glu.default)
def _glu(w: Writer, node: fx.Node, x: fx.Node, dim: int) -> str:
    w.float_type_of(x)
    axis = axis_of(x, dim)
    half = shape_of(node)[axis]
    return w.compute(f"{part_of(w, x, axis, 0, half)} * sigmoid({part_of(w, x, axis, half, half)})")
