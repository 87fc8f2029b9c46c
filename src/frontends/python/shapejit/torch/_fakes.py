"""The result of each one-shot call, with its shape, strides and type but no values, for tracers."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .._attention import attention, strides_of_result
from .._convolutions import (
    conv1d,
    conv2d,
    conv3d,
    conv_transpose1d,
    conv_transpose2d,
    conv_transpose3d,
)
from .._einsum import contraction_of, einsum
from .._epilogue import name_of_dtype
from .._linear import linear, result_of
from .._lines import Shape, broadcast_strides, channels_last_strides, is_channels_last
from .._matmul import matmul
from .._nest import listed_axes, strides_like
from .._operations import local2d, transpose
from .._sampling import pool2d, pooled_size, pooling_fields, resize2d, resized_size
from .._tensors import elementwise, gather, group_norm, layer_norm, reduce, rms_norm, softmax
from .._windows import Window


def _dtype(like: Tensor, out_dtype: str | None) -> Any:
    return like.dtype if out_dtype is None else getattr(torch, out_dtype)


def fake_matmul(a: Tensor, b: Tensor, out_dtype: str | None = None, **_: Any) -> Tensor:
    batch = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    shape = (*batch, *a.shape[-2:-1], *b.shape[1:][-1:])
    return a.new_empty(shape, dtype=_dtype(a, out_dtype))


def fake_linear(
    x: Tensor, w: Tensor, gate: str | None = None, out_dtype: str | None = None, **_: Any
) -> Tensor:
    shape, dtype = result_of(x.shape, name_of_dtype(x.dtype), w.shape[-2], gate, out_dtype)
    return x.new_empty(shape, dtype=getattr(torch, dtype))


def fake_einsum(subscripts: str, a: Tensor, b: Tensor, **_: Any) -> Tensor:
    # Its cache cannot hash symbolic extents.
    return a.new_empty(contraction_of.__wrapped__(subscripts, a.shape, b.shape).shapes[-1])


def fake_conv(
    x: Tensor,
    w: Tensor,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    output_padding: Any = None,
    groups: int = 1,
    out_dtype: str | None = None,
    **_: Any,
) -> Tensor:
    size = Window.of(w.shape[2:], stride, padding, dilation, output_padding).output_size(
        x.shape[2:]
    )
    channels = w.shape[0] if output_padding is None else w.shape[1] * groups
    return _images_like(x, (x.shape[0], channels, *size), out_dtype)


def _images_like(x: Tensor, shape: Shape, out_dtype: str | None) -> Tensor:
    dtype = _dtype(x, out_dtype)
    if is_channels_last(x.shape, x.stride()):
        return x.new_empty_strided(shape, channels_last_strides(shape), dtype=dtype)
    return x.new_empty(shape, dtype=dtype)


def fake_local2d(x: Tensor, w: Tensor, *_: Any, **__: Any) -> Tensor:
    return x.new_empty(x.shape[0], w.shape[0] * w.shape[6], *w.shape[1:3])


def fake_transpose(x: Tensor, axes: Sequence[int] | None = None, **_: Any) -> Tensor:
    return x.new_empty(x.shape[::-1] if axes is None else [x.shape[axis] for axis in axes])


def fake_elementwise(
    x: Tensor, operands: Any = None, out_dtype: str | None = None, **_: Any
) -> Tensor:
    others = [getattr(operand, "shape", ()) for operand in (operands or {}).values()]
    shape = tuple(torch.broadcast_shapes(x.shape, *others))
    strides = strides_like(shape, broadcast_strides("x", tuple(x.shape), x.stride(), shape))
    return x.new_empty_strided(shape, strides, dtype=_dtype(x, out_dtype))


def fake_reduce(
    x: Tensor, axes: Any = None, keepdims: bool = False, out_dtype: str | None = None, **_: Any
) -> Tensor:
    reduced = listed_axes(axes, max(x.dim(), 1))
    shape = [
        1 if axis in reduced else n
        for axis, n in enumerate(x.shape)
        if keepdims or axis not in reduced
    ]
    return x.new_empty(shape, dtype=_dtype(x, out_dtype))


def fake_normalization(x: Tensor, out_dtype: str | None = None, **_: Any) -> Tensor:
    strides = strides_like(tuple(x.shape), x.stride())
    return x.new_empty_strided(x.shape, strides, dtype=_dtype(x, out_dtype))


def fake_gather(x: Tensor, indices: Tensor, out_dtype: str | None = None, **_: Any) -> Tensor:
    return x.new_empty((*indices.shape, x.shape[1]), dtype=_dtype(x, out_dtype))


def fake_pool2d(x: Tensor, out_dtype: str | None = None, **arguments: Any) -> Tensor:
    return _images_like(
        x, (*x.shape[:2], *pooled_size(x.shape, pooling_fields(**arguments))), out_dtype
    )


def fake_resize2d(x: Tensor, out_dtype: str | None = None, **arguments: Any) -> Tensor:
    return _images_like(x, (*x.shape[:2], *resized_size(x.shape, **arguments)), out_dtype)


def fake_attention(q: Tensor, **_: Any) -> Tensor:
    return q.new_empty_strided(q.shape, strides_of_result(tuple(q.shape), q.stride()))


FAKES: dict[Callable[..., Any], Callable[..., Tensor]] = {
    attention: fake_attention,
    **dict.fromkeys([conv1d, conv2d, conv3d], fake_conv),
    **dict.fromkeys(
        [conv_transpose1d, conv_transpose2d, conv_transpose3d], partial(fake_conv, output_padding=0)
    ),
    einsum: fake_einsum,
    elementwise: fake_elementwise,
    gather: fake_gather,
    group_norm: fake_normalization,
    layer_norm: fake_normalization,
    linear: fake_linear,
    local2d: fake_local2d,
    matmul: fake_matmul,
    pool2d: fake_pool2d,
    reduce: fake_reduce,
    resize2d: fake_resize2d,
    rms_norm: fake_normalization,
    softmax: fake_normalization,
    transpose: fake_transpose,
}
