"""The one-shot convolutions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypedDict

from . import _packs
from ._arrays import stream_ordered_bytes
from ._call import Call
from ._epilogue import Epilogue
from ._expression import Expression
from ._lines import (
    channels_last_strides,
    dense_strides,
    integers,
    is_channels_last,
    line_of,
    same_strides,
    word,
)
from ._quantization import Quantization
from ._tracing import traceable
from ._windows import Numbers, Window, output_size

if TYPE_CHECKING:
    from typing import Unpack

_SIDES = {1: ("L", "S"), 2: ("HxW", "RxS"), 3: ("DxHxW", "TxRxS")}


class Options(TypedDict, total=False):
    """The keywords of conv2d that the others take too."""

    stride: Numbers
    padding: Numbers
    dilation: Numbers
    groups: int
    residual: Any
    act: str | None
    epilogue: str | None
    operands: Mapping[str, Any] | None
    algo: str | None
    math: str | None
    out_dtype: Any
    out: Any
    wait: bool


def _convolve(
    rank: int,
    x: Any,
    w: Any,
    bias: Any,
    output_padding: Numbers | None,
    quantization: Quantization | None,
    /,
    stride: Numbers = 1,
    padding: Numbers = 0,
    dilation: Numbers = 1,
    groups: int = 1,
    residual: Any = None,
    act: str | None = None,
    epilogue: str | None = None,
    operands: Mapping[str, Any] | None = None,
    algo: str | None = None,
    math: str | None = None,
    out_dtype: Any = None,
    out: Any = None,
    wait: bool = True,
) -> Any:
    """It is transposed if it has an `output_padding`."""
    is_transposed = output_padding is not None
    call = Call(x, "x", wait)
    images = call.first
    if len(images.shape) != 2 + rank:
        raise ValueError(f"x: expected NxCx{_SIDES[rank][0]}, got shape {images.shape}")
    filters = call.input(w, "w")
    (groups,) = integers("groups", groups, 1)
    if len(filters.shape) != 2 + rank or images.shape[1] != (
        filters.shape[0] if is_transposed else filters.shape[1] * groups
    ):
        raise ValueError(
            f"w: expected {'Cx(K/groups)' if is_transposed else 'Kx(C/groups)'}x{_SIDES[rank][1]}, "
            f"for C={images.shape[1]} and groups={groups}, got shape {filters.shape}"
        )
    if groups < 1:
        raise ValueError(f"groups: must be at least 1, got {groups}")
    is_ohwi = same_strides(filters.shape, filters.strides, channels_last_strides(filters.shape))
    filters = filters if is_ohwi else call.dense(filters)
    k = filters.shape[1] * groups if is_transposed else filters.shape[0]
    window = Window.of(filters.shape[2:], stride, padding, dilation, output_padding)
    shape = (images.shape[0], k, *output_size(window, images.shape[2:]))
    channels_last = is_channels_last(images.shape, images.strides)
    expression = Expression(call, epilogue, operands, shape, out)
    finish = Epilogue(call, k, expression, bias, act, quantization, out_dtype, math)
    strides = channels_last_strides(shape) if channels_last else dense_strides(shape)
    y = finish.output(out, shape, strides, residual)
    line = line_of(
        f"conv_transpose{rank}d" if is_transposed else f"conv{rank}d",
        x=images.shape,
        k=k,
        **window.fields(),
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
    return _convolve(
        2,
        x,
        w,
        bias,
        None,
        quantization,
        stride,
        padding,
        dilation,
        groups,
        residual,
        act,
        epilogue,
        operands,
        algo,
        math,
        out_dtype,
        out,
        wait,
    )


@traceable
def conv1d(x: Any, w: Any, bias: Any = None, **options: Unpack[Options]) -> Any:
    """Like conv2d, for x of NxCxL and w of Kx(C/groups)xS. `padding` may be (before, after)."""
    return _convolve(1, x, w, bias, None, None, **options)


@traceable
def conv3d(x: Any, w: Any, bias: Any = None, **options: Unpack[Options]) -> Any:
    """Like conv2d, for x of NxCxDxHxW and w of Kx(C/groups)xTxRxS."""
    return _convolve(3, x, w, bias, None, None, **options)


@traceable
def conv_transpose1d(
    x: Any, w: Any, bias: Any = None, *, output_padding: Numbers = 0, **options: Unpack[Options]
) -> Any:
    """PyTorch's, with conv2d's keywords, for x of NxCxL and w of Cx(K/groups)xS."""
    return _convolve(1, x, w, bias, integers("output_padding", output_padding, 1), None, **options)


@traceable
def conv_transpose2d(
    x: Any, w: Any, bias: Any = None, *, output_padding: Numbers = 0, **options: Unpack[Options]
) -> Any:
    """PyTorch's, with conv2d's keywords, for x of NxCxHxW and w of Cx(K/groups)xRxS."""
    return _convolve(2, x, w, bias, integers("output_padding", output_padding, 2), None, **options)


@traceable
def conv_transpose3d(
    x: Any, w: Any, bias: Any = None, *, output_padding: Numbers = 0, **options: Unpack[Options]
) -> Any:
    """PyTorch's, with conv2d's keywords, for x of NxCxDxHxW and w of Cx(K/groups)xTxRxS."""
    return _convolve(3, x, w, bias, integers("output_padding", output_padding, 3), None, **options)
