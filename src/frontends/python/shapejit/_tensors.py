"""The one-shot calls on tensors of any rank."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ._core import DTYPES, View
from ._expression import Expression
from ._lines import Shape, broadcast_strides, dense_strides, integers, word
from ._nest import NestCall, Options, listed_axes, strides_like
from ._tracing import traceable

if TYPE_CHECKING:
    from typing import Unpack


def broadcast_shape(*shapes: Sequence[int]) -> Shape:
    """Where they disagree, the first that is not 1 decides, and the others are refused later."""
    rank = max(map(len, shapes))
    padded = ((1,) * (rank - len(shape)) + tuple(shape) for shape in shapes)
    return tuple(next((n for n in extents if n != 1), 1) for extents in zip(*padded, strict=True))


@traceable
def elementwise(
    x: Any,
    epilogue: str | None = None,
    operands: Mapping[str, Any] | None = None,
    *,
    out_dtype: Any = None,
    out: Any = None,
) -> Any:
    """An expression such as "silu(acc) * up", in which acc is x. All arrays broadcast as in NumPy.

    With no expression it only converts x.
    """
    call = NestCall(
        x, {"epilogue": epilogue, "operands": operands, "out_dtype": out_dtype, "out": out}
    )
    others = operands.values() if isinstance(operands, Mapping) else []
    shape = broadcast_shape(call.first.shape, *(getattr(other, "shape", ()) for other in others))
    steps = broadcast_strides("x", call.first.shape, call.first.strides, shape)
    expression = call.expression(shape)
    y = call.y(shape, strides_like(shape, steps))
    return call.run(
        "elementwise", {"shape": shape}, expression, call.first.restrided(shape, steps), y
    )


@traceable
def reduce(
    x: Any,
    kind: str,
    axes: int | Sequence[int] | None = None,
    *,
    keepdims: bool = False,
    **options: Unpack[Options],
) -> Any:
    """The "sum", "mean" or "max" over some axes, or over all."""
    call = NestCall(x, options)
    source = call.first if call.first.shape else call.first.restrided((1,), (1,))
    reduced = listed_axes(axes, len(source.shape))
    kept = tuple(1 if axis in reduced else n for axis, n in enumerate(source.shape))
    shown = [axis for axis in range(len(call.first.shape)) if keepdims or axis not in reduced]
    shape = tuple(kept[axis] for axis in shown)
    expression = call.expression(shape)
    y = call.y(shape, dense_strides(shape))

    def with_reduced_axes(view: View) -> View:
        steps = dict(zip(shown, view.strides, strict=True))
        return view.restrided(kept, [steps.get(axis, 0) for axis in range(len(kept))])

    expression.views = {name: with_reduced_axes(view) for name, view in expression.views.items()}
    fields = {"shape": source.shape, "axes": reduced, "kind": word("kind", kind, "sum")}
    return call.run("reduce", fields, expression, source, with_reduced_axes(y))


def _normalize(call: NestCall, expression: Expression, axes: Shape, **fields: Any) -> Any:
    x = call.first
    y = call.y(x.shape, strides_like(x.shape, x.strides))
    return call.run("normalize", {"shape": x.shape, "axes": axes, **fields}, expression, x, y)


def _affine(call: NestCall, weight: Any, bias: Any, shape: Shape) -> Expression:
    """The call's expression, of acc * weight + bias. `shape` is how those broadcast against x."""
    expression = call.expression(call.first.shape)
    for symbol, name, array in (("+", "bias", bias), ("*", "weight", weight)):
        if array is None:
            continue
        view = call.input(array, name)
        extents = [(n, step) for n, step in zip(view.shape, view.strides, strict=True) if n != 1]
        if [n for n, _ in extents] != [n for n in shape if n != 1]:
            raise ValueError(f"{name}: expected shape {shape}, got {view.shape}")
        steps = (step for _, step in extents)
        strides = [0 if n == 1 else next(steps) for n in shape]
        expression.apply_first(symbol, name, view.restrided(call.first.shape, strides))
    return expression


def _over_axes(
    kind: str, call: NestCall, weight: Any, bias: Any, axes: int | Sequence[int], eps: float
) -> Any:
    listed = listed_axes(axes, len(call.first.shape))
    shape = tuple(n if axis in listed else 1 for axis, n in enumerate(call.first.shape))
    return _normalize(call, _affine(call, weight, bias, shape), listed, kind=kind, eps=float(eps))


@traceable
def layer_norm(
    x: Any,
    weight: Any = None,
    bias: Any = None,
    *,
    axes: int | Sequence[int] = -1,
    eps: float = 1e-5,
    **options: Unpack[Options],
) -> Any:
    """(x - mean) / sqrt(variance + eps) * weight + bias. Those two have the extents of `axes`."""
    return _over_axes("layer", NestCall(x, options), weight, bias, axes, eps)


@traceable
def rms_norm(
    x: Any,
    weight: Any = None,
    *,
    axes: int | Sequence[int] = -1,
    eps: float = 1e-5,
    **options: Unpack[Options],
) -> Any:
    """x / sqrt(mean(x * x) + eps) * weight."""
    return _over_axes("rms", NestCall(x, options), weight, None, axes, eps)


@traceable
def group_norm(
    x: Any,
    groups: int,
    weight: Any = None,
    bias: Any = None,
    *,
    eps: float = 1e-5,
    **options: Unpack[Options],
) -> Any:
    """As torch.nn.functional.group_norm, for x of NxCx..."""
    call = NestCall(x, options)
    rank = len(call.first.shape)
    if rank < 2:
        raise ValueError(f"x: expected NxCx..., got shape {call.first.shape}")
    expression = _affine(call, weight, bias, (1, call.first.shape[1], *[1] * (rank - 2)))
    (count,) = integers("groups", groups, 1)
    return _normalize(call, expression, tuple(range(1, rank)), groups=count, eps=float(eps))


@traceable
def softmax(x: Any, axes: int | Sequence[int] = -1, **options: Unpack[Options]) -> Any:
    call = NestCall(x, options)
    listed = listed_axes(axes, len(call.first.shape))
    return _normalize(call, call.expression(call.first.shape), listed, kind="softmax")


@traceable
def gather(x: Any, indices: Any, **options: Unpack[Options]) -> Any:
    """x[indices], for a table x of rows x width. A negative index counts from the end."""
    call = NestCall(x, options)
    if len(call.first.shape) != 2:
        raise ValueError(f"x: expected a table of rows x width, got shape {call.first.shape}")
    rows, width = call.first.shape
    picks = call.input(indices, "indices")
    if picks.dtype not in ("int32", "int64"):
        raise TypeError(f"indices: expected int32 or int64, got {picks.dtype}")
    picks = call.dense(picks)
    shape = (*picks.shape, width)
    expression = call.expression(shape)
    y = call.y(shape, dense_strides(shape))
    fields = {
        "shape": picks.shape,
        "rows": rows,
        "width": width,
        "index_dtype": DTYPES[picks.dtype],
    }
    return call.run("gather", fields, expression, call.first, y, picks)
