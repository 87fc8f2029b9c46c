"""The one-shot calls on images, and transposes."""

import functools
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from . import _packs
from ._arrays import stream_ordered_bytes
from ._call import Call
from ._core import View
from ._epilogue import Epilogue
from ._expression import Expression
from ._lines import (
    Shape,
    channels_last_strides,
    dense_strides,
    integers,
    line_of,
    same_strides,
    word,
)
from ._quantization import Quantization
from ._tracing import traceable


def images_of(call: Call) -> View:
    if len(call.first.shape) != 4:
        raise ValueError(f"x: expected NxCxHxW, got shape {call.first.shape}")
    return call.first


@functools.lru_cache(maxsize=4096)
def output_size(image: Shape, kernel: Shape, stride: Shape, dilation: Shape, pad: Shape) -> Shape:
    for name, values, least in (
        ("stride", stride, 1),
        ("dilation", dilation, 1),
        ("padding", pad, 0),
    ):
        if min(values) < least:
            raise ValueError(f"{name}: must be at least {least}, got {min(values)}")
    spare = [image[i] + pad[i] + pad[2 + i] - dilation[i] * (kernel[i] - 1) - 1 for i in (0, 1)]
    if min(spare) < 0:
        raise ValueError(f"w: its {kernel[0]}x{kernel[1]} window is larger than the padded image")
    return (spare[0] // stride[0] + 1, spare[1] // stride[1] + 1)


def is_channels_last(shape: Sequence[int], strides: Sequence[int]) -> bool:
    """Images that are dense in both orders count as NCHW."""
    (_, c, h, w), (_, step_c, step_h, step_w) = shape, strides
    return c > 1 and h * w > 1 and 0 < abs(step_c) < abs(step_w if w > 1 else step_h)


@traceable
def conv2d(
    x: Any,
    w: Any,
    bias: Any = None,
    *,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    residual: Any = None,
    act: str | None = None,
    epilogue: str | None = None,
    operands: Mapping[str, Any] | None = None,
    algo: str | None = None,
    math: str | None = None,
    quantization: Quantization | None = None,
    out_dtype: Any = None,
    out: Any = None,
    wait: bool = True,
) -> Any:
    """act(conv(x, w) + bias + residual), for x of NxCxHxW and w of Kx(C/groups)xRxS.

    `padding` is one number, (h, w) or (top, left, bottom, right). The result is channels-last if x
    is. An `epilogue` such as "acc * gamma + skip" is applied to conv(x, w) + bias, which it calls
    acc; its other names are in `operands`, and broadcast against the result.
    """
    call = Call(x, "x", wait)
    images = images_of(call)
    filters = call.input(w, "w")
    (groups,) = integers("groups", groups, 1)
    if len(filters.shape) != 4 or filters.shape[1] * groups != images.shape[1]:
        raise ValueError(
            f"w: expected Kx(C/groups)xRxS, for C={images.shape[1]} and groups={groups}, "
            f"got shape {filters.shape}"
        )
    is_ohwi = same_strides(filters.shape, filters.strides, channels_last_strides(filters.shape))
    filters = filters if is_ohwi else call.dense(filters)
    k, kernel = filters.shape[0], filters.shape[2:]
    stride, dilation = integers("stride", stride, 2), integers("dilation", dilation, 2)
    pad = integers("padding", padding, 2, 4)
    shape = (images.shape[0], k, *output_size(images.shape[2:], kernel, stride, dilation, pad))
    channels_last = is_channels_last(images.shape, images.strides)
    expression = Expression(call, epilogue, operands, shape, out)
    finish = Epilogue(call, k, expression, bias, act, quantization, out_dtype, math)
    strides = channels_last_strides(shape) if channels_last else dense_strides(shape)
    y = finish.output(out, shape, strides, residual)
    line = line_of(
        "conv2d",
        x=images.shape,
        k=k,
        kernel=kernel,
        stride=stride,
        dilation=dilation,
        pad=pad,
        groups=groups,
        layout="nhwc" if channels_last or images.itemsize == 1 else "nchw",
        x_strides=images.strides,
        y_strides=y.strides,
        w_layout="ohwi" if is_ohwi else "oihw",
        algo=word("algo", algo, "direct"),
        **finish.fields(images, y),
    )
    convolve = call.compile(expression.added_to(line))
    if images.target == "cpu":
        finish.run(convolve, images, _packs.packed(convolve, filters), y, expression.views)
    elif (memory := stream_ordered_bytes(x, convolve._packed_size)) is not None:
        finish.run(convolve, images, convolve._pack_into(memory, filters), y, expression.views)
    else:
        packed = convolve.pack(filters)
        finish.run(convolve, images, packed, y, expression.views)
        y.wait_for_stream()  # The packed weights go with this call.
    return call.result()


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
    groups, kernel = weights.shape[0], weights.shape[4:6]
    k = groups * weights.shape[6]
    stride, pad = integers("stride", stride, 2), integers("padding", padding, 2, 4)
    size = output_size(images.shape[2:], kernel, stride, (1, 1), pad)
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
        kernel=kernel,
        stride=stride,
        pad=pad,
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
