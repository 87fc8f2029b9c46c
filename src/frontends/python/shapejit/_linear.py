import math
from collections.abc import Mapping
from typing import Any

from ._call import Call, alignment
from ._core import View
from ._epilogue import name_of_dtype, narrowness
from ._expression import Expression
from ._lines import (
    Shape,
    broadcast_strides,
    dense_strides,
    line_of,
    same_strides,
    with_last_two_swapped,
    word,
)
from ._low_bits import LowBitWeights
from ._nest import line_dtype
from ._tracing import traceable

_FP8 = "float8_e4m3fn"
_BLOCK = 128


def _as_matrix(call: Call, view: View) -> View:
    """All axes but the last become rows. It is copied if no one stride runs through them."""
    moving = [(n, step) for n, step in zip(view.shape[:-1], view.strides, strict=False) if n > 1]
    shape = tuple(n for n, _ in moving)
    step = moving[-1][1] if moving else view.shape[-1]
    if not same_strides(
        shape, [own for _, own in moving], [step * n for n in dense_strides(shape)]
    ):
        return _as_matrix(call, call.dense(view))
    return view.restrided((math.prod(view.shape[:-1]), view.shape[-1]), (step, view.strides[-1]))


def _has_dense_rows(view: View) -> bool:
    return view.shape[-1] == 1 or view.strides[-1] == 1


def _broadcast(name: str, view: View, shape: Shape) -> View:
    return view.restrided(shape, broadcast_strides(name, view.shape, view.strides, shape))


def _transposed(view: View) -> View:
    return view.restrided(with_last_two_swapped(view.shape), with_last_two_swapped(view.strides))


def _scales_of_fp8(
    call: Call, w_shape: Shape, x_scales: Any, w_scales: Any
) -> tuple[dict[str, Any], dict[str, View]]:
    """Their fields, and their views."""
    if x_scales is None or w_scales is None:
        raise TypeError(f"x_scales and w_scales: {_FP8} needs both")
    of_x, of_w = call.input(x_scales, "x_scales"), call.input(w_scales, "w_scales")
    *experts, rows, k = w_shape
    given_rows, given_groups = (1, 1, *of_w.shape)[-2:]
    has_blocks = given_groups > 1 or given_rows not in (1, rows) or of_x.shape[-1:] > (1,)
    rows, groups = (-(-rows // _BLOCK), -(-k // _BLOCK)) if has_blocks else (rows, 1)
    of_x = _as_matrix(call, _broadcast("x_scales", of_x, (*call.first.shape[:-1], groups)))
    of_w = _transposed(_broadcast("w_scales", of_w, (*experts, rows, groups)))
    fields = {
        "group": _BLOCK * has_blocks,
        "x_scales_strides": of_x.strides,
        "w_scales_strides": of_w.strides,
    }
    return fields, {"x_scales": of_x, "w_scales": of_w}


class _Weights:
    """An array or LowBitWeights, as the operation `linear` takes them."""

    def __init__(self, call: Call, w: Any, x_scales: Any, w_scales: Any) -> None:
        self.given = w
        self.named: dict[str, View] = {}
        if isinstance(w, LowBitWeights):
            self.shape = with_last_two_swapped(w.shape)
            self.fields, self.named = w._fields(), w._operands(call)
            self.aligned = [*self.named.values()]
        else:
            view = call.input(w, "w")
            if len(view.shape) not in (2, 3):
                raise ValueError(f"w: expected shape (n, k) or (experts, n, k), got {view.shape}")
            if view.target != "cpu" and not _has_dense_rows(view):
                view = call.dense(view)
            self.given, self.shape, self.aligned = view, view.shape, [view]
            self.fields = {"w_strides": view.strides, "w_dtype": line_dtype("w", view.dtype)}
        if call.first.dtype == _FP8 and isinstance(self.given, View):
            fields, self.named = _scales_of_fp8(call, self.shape, x_scales, w_scales)
            self.fields |= fields
        elif x_scales is not None or w_scales is not None:
            raise TypeError(f"x_scales and w_scales: are only for {_FP8}")


def result_of(
    x_shape: Shape, x_dtype: str, rows: int, gate: str | None, out_dtype: Any
) -> tuple[Shape, str]:
    """The shape and the type."""
    halves = 1 if gate is None or gate.lower() == "none" else 2
    if rows % halves:
        raise ValueError(f"w: a gate needs an even number of filters, got {rows}")
    usual = "bfloat16" if x_dtype == _FP8 else x_dtype
    return (*x_shape[:-1], rows // halves), usual if out_dtype is None else name_of_dtype(out_dtype)


@traceable
def linear(
    x: Any,
    w: Any,
    bias: Any = None,
    *,
    gate: str | None = None,
    offsets: Any = None,
    x_scales: Any = None,
    w_scales: Any = None,
    epilogue: str | None = None,
    operands: Mapping[str, Any] | None = None,
    out_dtype: Any = None,
    out: Any = None,
) -> Any:
    """x @ w.T + bias for an array w of shape (n, k), and x @ w + bias for LowBitWeights.

    With a `gate` such as "silu", the result is gate(first half of the columns) * second half. With
    `offsets`, w has a matrix for each expert, and expert i takes x's rows up to offsets[i]. For
    fp8, `x_scales` and `w_scales` broadcast against x and w, or against their blocks of 1x128 and
    128x128.
    """
    call = Call(x, "x", True)
    dtype = line_dtype("x", call.dtype_name())
    weights = _Weights(call, w, x_scales, w_scales)
    *experts, rows, k = weights.shape
    if call.first.shape[-1:] != (k,):
        raise ValueError(f"x: expected rows of {k}, got shape {call.first.shape}")
    if bool(experts) != (offsets is not None):
        raise ValueError("offsets: are needed if w has a matrix for each expert, and only then")
    named = dict(weights.named)
    if experts:
        named["offsets"] = call.dense(call.input(offsets, "offsets", (*experts,)))
    shape, y_dtype = result_of(
        call.first.shape, call.first.dtype, rows, word("gate", gate, "silu"), out_dtype
    )
    expression = Expression(call, epilogue, operands, shape, out)
    if bias is not None:
        if shape[-1] != rows:
            raise ValueError("bias: cannot be combined with gate")
        expression.apply_first(
            "+", "bias", _broadcast("bias", call.input(bias, "bias", (rows,)), shape)
        )
    if taken := named.keys() & set(map(str.lower, expression.views)):
        raise ValueError(f"operands: {taken.pop()} is the name of an argument; choose another")
    left = _as_matrix(call, call.first)
    if not _has_dense_rows(left) or left.strides[0] < k:
        left = _as_matrix(call, call.dense(left))
    strides = dense_strides(shape)
    y = call.output(
        out, shape, strides, y_dtype, lambda view: same_strides(shape, view.strides, strides)
    )
    if 0 in shape:
        return call.result()
    y = _as_matrix(call, y)
    views = {name: _as_matrix(call, view) for name, view in expression.views.items()}
    steps = [view.address * narrowness(view, y) for view in views.values()]
    line = line_of(
        "linear",
        m=left.shape[0],
        n=shape[-1],
        k=k,
        experts=experts[0] if experts else None,
        gate=gate,
        ldx=left.strides[0],
        **weights.fields,
        dtype=dtype,
        out_dtype=line_dtype("out_dtype", y_dtype),
        align=alignment([left, y, *weights.aligned], *steps),
    )
    kernel = call.compile(expression.added_to(line, [view.strides for view in views.values()]))
    second = w._packed_for(kernel) if isinstance(w, LowBitWeights) else weights.given
    kernel(left, second, operands=named | views, out=y)
    return call.result()
