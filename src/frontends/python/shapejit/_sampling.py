"""The one-shot calls that pool and resize images."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from ._core import operands_of
from ._lines import (
    Shape,
    channels_last_strides,
    dense_strides,
    integers,
    is_channels_last,
    line_of,
    word,
)
from ._nest import NestCall, Options
from ._operations import images_of
from ._tracing import traceable

if TYPE_CHECKING:
    from typing import Unpack


def _sample(operation: str, call: NestCall, size: Shape, fields: dict[str, Any]) -> Any:
    x = call.first
    shape = (*x.shape[:2], *size)
    channels_last = is_channels_last(x.shape, x.strides)
    expression = call.expression(shape)
    y = call.y(shape, channels_last_strides(shape) if channels_last else dense_strides(shape))
    fields |= {"x": x.shape, "layout": "nhwc" if channels_last else "nchw"}
    return call.run(operation, fields, expression, x, y)


def pooling_fields(
    kernel: Any = None,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    size: Any = None,
    **_: Any,
) -> dict[str, Any]:
    pairs = {"kernel": kernel, "stride": stride, "dilation": dilation, "size": size}
    fields = {name: integers(name, pair, 2) for name, pair in pairs.items() if pair is not None}
    return fields | {"pad": integers("padding", padding, 2, 4), "ceil": bool(ceil_mode)}


def pooled_size(shape: Sequence[int], fields: dict[str, Any]) -> Shape:
    _, _, y_shape, _ = operands_of(line_of("pool2d", x=(1, 1, *map(int, shape[2:])), **fields))[-1]
    return y_shape[2:]


@traceable
def pool2d(
    x: Any,
    kind: str,
    kernel: int | Sequence[int] | None = None,
    *,
    stride: int | Sequence[int] | None = None,
    padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    size: int | Sequence[int] | None = None,
    **options: Unpack[Options],
) -> Any:
    """The "max", "mean" or "sum" of each window of x, which is NxCxHxW. The keywords are PyTorch's.

    With the result's `size` in place of a kernel, it is adaptive pooling.
    """
    call = NestCall(x, options)
    fields = pooling_fields(kernel, stride, padding, dilation, ceil_mode, size)
    pooled = pooled_size(images_of(call).shape, fields)
    fields |= {"kind": word("kind", kind, "max"), "count_pad": bool(count_include_pad)}
    return _sample("pool2d", call, pooled, fields)


def scale_factors(scale_factor: Any) -> list[float]:
    factors = [
        *map(float, scale_factor if isinstance(scale_factor, Iterable) else [scale_factor] * 2)
    ]
    if len(factors) != 2 or not all(0 < factor < math.inf for factor in factors):
        raise ValueError(f"scale_factor: expected 1 or 2 positive numbers, got {scale_factor}")
    return factors


def resized_size(
    shape: Sequence[int], size: Any = None, scale_factor: Any = None, **_: Any
) -> Shape:
    if (size is None) == (scale_factor is None):
        raise ValueError("size: give either it or scale_factor")
    if size is not None:
        return integers("size", size, 2)
    return tuple(
        math.floor(n * factor)
        for n, factor in zip(shape[2:], scale_factors(scale_factor), strict=True)
    )


@traceable
def resize2d(
    x: Any,
    size: int | Sequence[int] | None = None,
    *,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool = False,
    **options: Unpack[Options],
) -> Any:
    """As torch.nn.functional.interpolate, with mode "nearest", "nearest-exact" or "bilinear"."""
    call = NestCall(x, options)
    resized = resized_size(images_of(call).shape, size, scale_factor)
    fields: dict[str, Any] = {"size": resized, "align_corners": bool(align_corners)}
    is_exact = mode in ("nearest-exact", "nearest_exact")
    fields["mode"] = "nearest_exact" if is_exact else word("mode", mode, "bilinear")
    if scale_factor is not None:
        fields["scale_h"], fields["scale_w"] = scale_factors(scale_factor)
    return _sample("resize2d", call, resized, fields)
