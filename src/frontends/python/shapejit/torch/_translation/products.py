"""Convolutions, matrix products and attention."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import fx

from .._nodes import arguments_of, shape_of, symbols_in
from .narrow import low_bit_fields
from .pointwise import number_in
from .views import RESHAPES
from .writer import Writer, require, translates

aten = torch.ops.aten

_WIDEST_HEADS = {"cpu": 1024, "cuda": 128}


def for_each_axis(numbers: Sequence[Any], sides: int = 2) -> list[int]:
    """Of a window. One number stands for all of them."""
    require(all(isinstance(n, int) for n in numbers), "its window changes between calls")
    return list(numbers) * (sides // len(numbers))


def _zero_padding(w: Writer, x: fx.Node, sides: int) -> tuple[fx.Node, list[int]]:
    """What was padded to give x, and by how much before each axis and then after each."""
    if w.is_inside(x, aten.constant_pad_nd.default):
        source, pads, number = arguments_of(x).values()
        is_plain = all(isinstance(n, int) and n >= 0 for n in pads)
        if number == 0 and len(pads) <= 2 * sides and is_plain:
            last_first = [*pads, *[0] * (2 * sides - len(pads))]
            return source, last_first[-2::-2] + last_first[::-2]
    return x, [0] * 2 * sides


def _follows_length(w: Writer, x: fx.Node) -> bool:
    """Whether a transposed convolution of x has code for a run-time length."""
    return w.device.type == "cpu" or bool(
        w.dtype_of(x) != torch.float32 and torch.cuda.get_device_capability(w.device) == (9, 0)
    )


@translates(aten.convolution.default, is_layer=True)
def _convolution(
    w: Writer,
    node: fx.Node,
    x: fx.Node,
    filters: fx.Node,
    bias: fx.Node | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    is_transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> str:
    sides = len(shape_of(x)) - 2
    require(w.is_known(filters), "its filters change between calls")
    dtype = w.float_type_of(x)
    require(
        w.device.type == "cuda" or dtype == torch.float32, f"it has no kernel for {dtype} on cpu"
    )
    if is_transposed and symbols_in(shape_of(x)):
        require(_follows_length(w, x), "it is transposed, and would compile for each size")
    x, zeros = (x, [0] * 2 * sides) if is_transposed else _zero_padding(w, x, sides)
    w.fixed_symbols |= symbols_in(shape_of(x)[2:] if sides > 1 else ())
    return w.add(
        f"conv_transpose{sides}d" if is_transposed else f"conv{sides}d",
        x=x,
        w=filters,
        bias=bias,
        stride=for_each_axis(stride, sides),
        dilation=for_each_axis(dilation, sides),
        pad=[a + b for a, b in zip(2 * for_each_axis(padding, sides), zeros, strict=True)],
        output_pad=for_each_axis(output_padding, sides) if is_transposed else None,
        groups=groups,
        math=w.math(x, "conv_math"),
    )


def _linear(w: Writer, a: fx.Node, b: fx.Node, bias: fx.Node | None = None) -> str:
    """On the tensor that PyTorch flattened to give a, so that its axes reach the next layer."""
    rows = a
    while w.is_inside(rows, *RESHAPES) and shape_of(rows.args[0])[-1:] == shape_of(a)[-1:]:
        rows = rows.args[0]
    w.float_type_of(a)
    weights = low_bit_fields(w, b) or {"w": w.permute(b, (1, 0)), "math": w.math(a, "product_math")}
    y = w.add("linear", x=rows, bias=bias, **weights)
    return w.reshape(y, (shape_of(a)[0], shape_of(b)[1]))


@translates(aten.mm.default, aten.bmm.default, is_layer=True)
def _product(w: Writer, node: fx.Node, a: fx.Node, b: fx.Node) -> str:
    require(shape_of(a)[-1] != 1 or w.is_known(b), "it is an outer product")
    if len(shape_of(a)) == 2:
        return _linear(w, a, b)
    w.float_type_of(a)
    return w.add("matmul", a=a, b=b, math=w.math(a, "product_math"))


@translates(aten.addmm.default, aten.baddbmm.default, is_layer=True)
def _product_and_sum(
    w: Writer, node: fx.Node, addend: fx.Node, a: fx.Node, b: fx.Node, beta: Any, alpha: Any
) -> str:
    if alpha == beta == 1 and len(shape_of(a)) == 2 and shape_of(addend) == shape_of(b)[1:]:
        return _linear(w, a, b, addend)
    require(
        isinstance(alpha, int | float) and isinstance(beta, int | float) and alpha != 0,
        "its factors change between calls, or hide the product",
    )
    scaled = f"{_product(w, node, a, b)} * {alpha}"
    return w.compute(scaled if beta == 0 else f"{scaled} + {w.name(addend)} * {beta}")


def _before_padding(w: Writer, part: fx.Node) -> fx.Node | None:
    """If it is a slice that takes off just what was padded on."""
    if not w.is_inside(part, aten.slice.Tensor):
        return None
    padded, _, start, _, step = arguments_of(part).values()
    if not w.is_inside(padded, aten.constant_pad_nd.default):
        return None
    source, pads, _ = arguments_of(padded).values()
    is_aligned = not any([start, *pads[::2]]) and step == 1
    return source if is_aligned and shape_of(part) == shape_of(source) else None


def _plainest_mask(w: Writer, mask: fx.Node) -> fx.Node:
    """Without what PyTorch does for its kernels: it makes floats of a mask, pads and expands it.

    The padded length is no linear form of a run-time one, so each length would compile.
    """
    while True:
        is_of_bools = w.is_inside(mask, aten.where.self) and (
            [number_in(side) for side in mask.args[1:]] == [0, -math.inf]
        )
        if is_of_bools or w.is_inside(mask, aten.expand.default):
            mask = mask.args[0]
        elif source := _before_padding(w, mask):
            mask = source
        else:
            return mask


@translates(
    aten._scaled_dot_product_flash_attention_for_cpu.default,
    aten._scaled_dot_product_flash_attention.default,
    aten._scaled_dot_product_efficient_attention.default,
    aten._scaled_dot_product_cudnn_attention.default,
    is_layer=True,
)
def _attention(w: Writer, node: fx.Node, q: fx.Node, k: fx.Node, v: fx.Node, *_: Any) -> str:
    given = arguments_of(node)
    width, widest = shape_of(q)[-1], _WIDEST_HEADS[w.device.type]
    require(given["dropout_p"] == 0, "it has dropout")
    require(isinstance(width, int) and width <= widest, f"its heads are wider than {widest}")
    # This one aligns its triangle with the last key, and the others with the first.
    is_flash = node.target is aten._scaled_dot_product_flash_attention.default
    is_square = shape_of(q)[2] == shape_of(k)[2]
    require(
        is_square or not (is_flash and given["is_causal"]), "its causal mask ends at the last key"
    )
    mask = given.get("attn_mask", given.get("attn_bias"))
    mask = mask and _plainest_mask(w, mask)
    # The CPU has attention only in f32.
    dtype = w.float_type_of(q)
    wide = torch.float32 if w.device.type == "cpu" else dtype
    inputs = {"q": q, "k": k, "v": v, "mask": mask}
    names = {
        field: w.cast(own, wide) if w.dtype_of(own) == dtype else own
        for field, own in inputs.items()
        if own
    }
    y = w.add("attention", **names, causal=given["is_causal"], scale=given["scale"])
    return y if wide == dtype else w.compute(y, dtype)
