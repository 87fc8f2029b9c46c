"""The one-shot calls of locally connected layers and transposes."""

import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ._call import Call
from ._core import View
from ._epilogue import Epilogue
from ._expression import Expression
from ._lines import dense_strides, line_of
from ._tracing import traceable
from ._windows import Window, output_size


def images_of(call: Call) -> View:
    if len(call.first.shape) != 4:
        raise ValueError(f"x: expected NxCxHxW, got shape {call.first.shape}")
    return call.first


@traceable
def local2d(
    x: Any,
    w: Any,
    bias: Any = None,
    *,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] = 0,
    residual: Any = None,
    act: str | None = None,
    epilogue: str | None = None,
    operands: Mapping[str, Any] | None = None,
    math: str | None = None,
    out: Any = None,
    wait: bool = True,
) -> Any:
    """A convolution whose filters differ at every position: w is (G, OH, OW, C/G, R, S, K/G)."""
    call = Call(x, "x", wait)
    images = images_of(call)
    weights = call.input(w, "w")
    if len(weights.shape) != 7:
        raise ValueError(f"w: expected (G, OH, OW, C/G, R, S, K/G), got shape {weights.shape}")
    groups, window = weights.shape[0], Window.of(weights.shape[4:6], stride, padding)
    k = groups * weights.shape[6]
    size = output_size(window, images.shape[2:])
    if (*weights.shape[1:3], groups * weights.shape[3]) != (*size, images.shape[1]):
        raise ValueError(
            f"w: expected (G, {size[0]}, {size[1]}, {images.shape[1]}/G, R, S, K/G), "
            f"got shape {weights.shape}"
        )
    weights = call.dense(weights)
    shape = (images.shape[0], k, *size)
    expression = Expression(call, epilogue, operands, shape, out)
    finish = Epilogue(call, k, expression, bias, act, None, None, math)
    y = finish.output(out, shape, dense_strides(shape), residual)
    line = line_of(
        "local2d",
        x=images.shape,
        k=k,
        kernel=window.kernel,
        stride=window.stride,
        pad=window.pad,
        groups=groups,
        x_strides=images.strides,
        y_strides=y.strides,
        **finish.fields(images, weights, y),
    )
    finish.run(call.compile(expression.added_to(line)), images, weights, y, expression.views)
    return call.result()


@traceable
def transpose(
    x: Any, axes: Sequence[int] | None = None, *, out: Any = None, wait: bool = True
) -> Any:
    """numpy.transpose(x, axes), as a contiguous copy."""
    call = Call(x, "x", wait)
    source = call.first
    rank = len(source.shape)
    if not isinstance(axes, Iterable | None):
        raise TypeError(f"axes: expected a sequence, got {axes!r}")
    order = [*reversed(range(rank))] if axes is None else [*map(operator.index, axes)]
    if sorted(axis + rank if axis < 0 else axis for axis in order) != [*range(rank)]:
        raise ValueError(f"axes: {axes} is not a permutation of x's {rank} axes")
    shape = tuple(source.shape[axis] for axis in order)
    y = call.output(out, shape, dense_strides(shape), source.dtype)
    call.copy(source.restrided(shape, [source.strides[axis] for axis in order]), y)
    return call.result()
