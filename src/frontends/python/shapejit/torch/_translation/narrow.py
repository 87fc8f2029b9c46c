"""Products by weights of fp8, of a few bits, or of several experts."""

from typing import Any

import torch
from torch import fx

from .._nodes import arguments_of, is_view, shape_of, tensor_of
from .._quantizing import GROUPS, parts_of
from .writer import DTYPES, Constant, Writer, require, translates

aten = torch.ops.aten

_BLOCK = 128


def low_bit_fields(w: Writer, b: fx.Node) -> dict[str, Any] | None:
    """Those of a linear statement for the matrix b, if it is to be quantized."""
    dtype = w.dtype_of(b)
    if not (w.weight_bits and w.is_known(b)) or (w.device.type, dtype) == ("cuda", torch.float32):
        return None
    fields: dict[str, Any] = {"bits": w.weight_bits, "group": GROUPS[w.weight_bits]}
    for part in parts_of(w.weight_bits):
        constant = Constant(b, dtype if part.field == "w_scales" else torch.uint8, part)
        fields[part.field] = w.constant(constant, part.shape_for(*shape_of(b)))
    return fields


def _filters(w: Writer, b: fx.Node) -> str:
    """b with its last two axes exchanged. Weights that lie so are read in place, and not copied."""
    given, source = tensor_of(b), b
    while w.is_known(source) and is_view(source) and isinstance(source.args[0], fx.Node):
        source = source.args[0]
    w.fp8_factors |= {b, source}
    stored = tensor_of(source)
    is_transpose = (
        (stored.shape, stored.stride(), stored.storage_offset())
        == (given.mT.shape, given.mT.stride(), given.storage_offset())
        if source is not b
        else False
    )
    if (
        source.op == "placeholder"
        and is_transpose
        and stored.dtype == given.dtype
        and stored.is_contiguous()
    ):
        return w.input(source)
    rank = given.dim()
    return w.permute(b, (*range(rank - 2), rank - 1, rank - 2))


def _check_fp8(w: Writer, a: fx.Node, b: fx.Node, given: dict[str, Any]) -> None:
    require(
        w.device.type == "cuda" and torch.cuda.get_device_capability(w.device) >= (8, 9),
        "fp8 needs a GPU of sm_89 or later",
    )
    require(tensor_of(a).dtype == tensor_of(b).dtype == torch.float8_e4m3fn, "a factor is not e4m3")
    require(given["scale_result"] is None, "it scales its result")
    w.fp8_factors.add(a)


def _check_groups(a: fx.Node, b: fx.Node, given: dict[str, Any]) -> None:
    require((len(shape_of(a)), len(shape_of(b))) == (2, 3), "its groups are not rows of a")
    require(given["offs"] is not None and given["bias"] is None, "it has a bias, or no offsets")


@translates(aten._scaled_mm.default, is_layer=True)
def _scaled_product(
    w: Writer,
    node: fx.Node,
    a: fx.Node,
    b: fx.Node,
    a_scales: fx.Node,
    b_scales: fx.Node,
    bias: fx.Node | None,
    *_: Any,
) -> str:
    _check_fp8(w, a, b, arguments_of(node))
    k, n = shape_of(b)
    has_blocks = shape_of(b_scales) not in ((), (1,), (1, 1), (1, n))
    require(
        not has_blocks or shape_of(b_scales) == (-(-k // _BLOCK), -(-n // _BLOCK)),
        "b's scales are for none of a tensor, columns, or blocks of 128x128",
    )
    out_dtype = DTYPES[w.float_type_of(node)]
    return w.add(
        "linear",
        x=a,
        w=_filters(w, b),
        bias=bias,
        x_scales=a_scales,
        w_scales=b_scales,
        group=_BLOCK * has_blocks,
        out_dtype=out_dtype,
    )


@translates(aten._grouped_mm.default, is_layer=True)
def _grouped_product(
    w: Writer, node: fx.Node, a: fx.Node, b: fx.Node, offsets: fx.Node, *_: Any
) -> str:
    _check_groups(a, b, arguments_of(node))
    require(
        w.device.type == "cpu" or w.dtype_of(a) != torch.float32, "it has no kernel for f32 on cuda"
    )
    return w.add(
        "linear", x=a, w=_filters(w, b), offsets=offsets, out_dtype=DTYPES[w.float_type_of(node)]
    )


@translates(aten._scaled_grouped_mm.default, is_layer=True)
def _scaled_grouped_product(
    w: Writer,
    node: fx.Node,
    a: fx.Node,
    b: fx.Node,
    a_scales: fx.Node,
    b_scales: fx.Node,
    offsets: fx.Node,
    *_: Any,
) -> str:
    _check_fp8(w, a, b, arguments_of(node))
    _check_groups(a, b, arguments_of(node))
    experts, n = shape_of(b)[::2]
    require(
        (shape_of(a_scales), shape_of(b_scales)) == (shape_of(a)[:1], (experts, n)),
        "its scales are not by row and column",
    )
    return w.add(
        "linear",
        x=a,
        w=_filters(w, b),
        offsets=offsets,
        x_scales=w.reshape(a_scales, (shape_of(a)[0], 1)),
        w_scales=w.reshape(b_scales, (experts, 1, n)),
        out_dtype=DTYPES[w.float_type_of(node)],
    )
