"""Normalizations, reductions, pooling, resizing and embeddings."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import fx

from .._nodes import arguments_of, shape_of, symbols_in
from .._preparing import interpolate
from .products import for_each_axis
from .views import axis_of
from .writer import Writer, require, translates

aten = torch.ops.aten


def _axes(x: fx.Node, dims: Sequence[int] | int | None) -> list[int]:
    dims = [dims] if isinstance(dims, int) else dims or range(len(shape_of(x)))
    return sorted(axis_of(x, dim) for dim in dims)


def _affine(
    w: Writer, node: fx.Node, x: str, weight: Any, bias: Any, shape: Sequence[Any] | None = None
) -> str:
    given = [(sign, factor) for sign, factor in (("*", weight), ("+", bias)) if factor is not None]
    if not given:
        return x
    terms = (f" {sign} {w.reshape(factor, shape or shape_of(factor))}" for sign, factor in given)
    has_one_type = all(w.dtype_of(factor) == w.dtype_of(node) for _, factor in given)
    return w.compute(x + "".join(terms), None if has_one_type else w.dtype_of(node))


def _by_channel(x: fx.Node) -> list[Any]:
    return [shape_of(x)[1], *[1] * len(shape_of(x)[2:])]


def _normalize(w: Writer, node: fx.Node, x: fx.Node, axes: Sequence[int], **fields: Any) -> str:
    require(shape_of(x), "it takes a scalar")
    return w.add("normalize", x=w.cast(x, w.float_type_of(node)), axes=axes, **fields)


@translates(aten.native_layer_norm.default, is_layer=True)
def _layer_norm(
    w: Writer, node: fx.Node, x: fx.Node, shape: Sequence[int], weight: Any, bias: Any, eps: float
) -> str:
    y = _normalize(w, node, x, _axes(x, range(-len(shape), 0)), eps=eps)
    return _affine(w, node, y, weight, bias)


@translates(aten._fused_rms_norm.default, is_layer=True)
def _rms_norm(
    w: Writer, node: fx.Node, x: fx.Node, shape: Sequence[int], weight: Any, eps: float | None
) -> str:
    require(eps is not None, "its eps is left to PyTorch")
    y = _normalize(w, node, x, _axes(x, range(-len(shape), 0)), kind="rms", eps=eps)
    return _affine(w, node, y, weight, None)


@translates(aten.native_group_norm.default, is_layer=True)
def _group_norm(w: Writer, node: fx.Node, x: fx.Node, weight: Any, bias: Any, *rest: Any) -> str:
    *_, groups, eps = rest
    y = _normalize(w, node, x, range(1, len(shape_of(x))), groups=groups, eps=eps)
    return _affine(w, node, y, weight, bias, _by_channel(x))


@translates(
    aten._native_batch_norm_legit_no_training.default,
    aten._native_batch_norm_legit,
    aten._batch_norm_no_update.default,
    aten.native_batch_norm.default,
    aten.cudnn_batch_norm.default,
    is_layer=True,
)
def _batch_norm(w: Writer, node: fx.Node, x: fx.Node, weight: Any, bias: Any, *_: Any) -> str:
    given = arguments_of(node)
    mean, variance = given.get("running_mean"), given.get("running_var")
    eps = given.get("eps", given.get("epsilon"))
    w.float_type_of(x)
    if not given.get("training"):
        fields = {"mean": mean, "variance": variance, "weight": weight, "bias": bias}
        return w.add("batch_norm", x=x, eps=eps, **fields)
    require(mean is None, "it updates its statistics")
    y = _normalize(w, node, x, [0, *range(2, len(shape_of(x)))], eps=eps)
    return _affine(w, node, y, weight, bias, _by_channel(x))


@translates(aten._softmax.default, is_layer=True)
def _softmax(w: Writer, node: fx.Node, x: fx.Node, dim: int, _: Any) -> str:
    return _normalize(w, node, x, _axes(x, dim), kind="softmax")


@translates(aten._safe_softmax.default, is_layer=True)
def _softmax_or_zeros(w: Writer, node: fx.Node, x: fx.Node, dim: int, _: Any) -> str:
    largest = w.add("reduce", x=w.cast(x, w.float_type_of(node)), axes=_axes(x, dim), kind="max")
    return w.compute(f"where({largest} == -inf, 0, {_softmax(w, node, x, dim, None)})")


_REDUCTIONS = {
    aten.sum.default: "sum",
    aten.sum.dim_IntList: "sum",
    aten.mean.default: "mean",
    aten.mean.dim: "mean",
    aten.amax.default: "max",
    aten.max.default: "max",
    aten.max.dim: "max",
}


@translates(*_REDUCTIONS, is_layer=True)
def _reduce(w: Writer, node: fx.Node, x: fx.Node, *_: Any) -> str:
    require(shape_of(x), "it takes a scalar")
    w.float_type_of(x)
    axes, kind = _axes(x, arguments_of(node).get("dim")), _REDUCTIONS[node.target]
    y = w.add("reduce", x=w.cast(x, w.float_type_of(node)), axes=axes, kind=kind)
    return w.reshape(y, shape_of(node))


def _of_squares(w: Writer, node: fx.Node, term: str, axes: list[int], kind: str, form: str) -> str:
    """`form` of the sum or the mean of a term's squares, which a half type might not hold."""
    squares = w.compute(f"{term} * {term}", torch.float32)
    total = w.add("reduce", x=squares, axes=axes, kind=kind)
    return w.reshape(w.compute(form.replace("#", total), w.float_type_of(node)), shape_of(node))


@translates(aten.linalg_vector_norm.default, is_layer=True)
def _norm(w: Writer, node: fx.Node, x: fx.Node, order: Any, dims: Any, *_: Any) -> str:
    require(order == 2 and shape_of(x), "it is not a Euclidean norm")
    w.float_type_of(x)
    return _of_squares(w, node, w.name(x), _axes(x, dims), "sum", "sqrt(#)")


@translates(aten.var.correction, aten.std.correction, is_layer=True)
def _variance(w: Writer, node: fx.Node, x: fx.Node, dims: Any, correction: Any, _: Any) -> str:
    w.float_type_of(x)
    require(not isinstance(correction, fx.Node), "its divisor changes between calls")
    axes, correction = _axes(x, dims), 1 if correction is None else correction
    count = math.prod(shape_of(x)[axis] for axis in axes)
    require(
        axes and (correction == 0 or isinstance(count, int) and count > correction),
        "its divisor changes between calls, or is 0",
    )
    form = "#" if correction == 0 else f"# * {count / (count - correction)}"
    form = f"sqrt({form})" if node.target is aten.std.correction else form
    mean = w.add("reduce", x=w.cast(x, torch.float32), axes=axes, kind="mean")
    return _of_squares(w, node, f"({w.name(x)} - {mean})", axes, "mean", form)


def _as_images(w: Writer, node: fx.Node, x: fx.Node) -> str:
    """NxCxHxW, of a node's operand that may lack N."""
    w.float_type_of(x)
    shape = shape_of(x)
    w.fixed_symbols |= symbols_in([*shape[-2:], *shape_of(node)[-2:]])
    return w.reshape(x, (1,) * (4 - len(shape)) + shape)


@translates(aten.max_pool2d_with_indices.default, aten.avg_pool2d.default, is_layer=True)
def _pool(w: Writer, node: fx.Node, x: fx.Node, *_: Any) -> str:
    given = arguments_of(node)
    require(given.get("divisor_override") is None, "it has a divisor of its own")
    y = w.add(
        "pool2d",
        x=_as_images(w, node, x),
        kind="mean" if node.target is aten.avg_pool2d.default else "max",
        kernel=for_each_axis(given["kernel_size"]),
        stride=for_each_axis(given["stride"] or given["kernel_size"]),
        dilation=for_each_axis(given.get("dilation", [1])),
        pad=2 * for_each_axis(given["padding"]),
        ceil=given["ceil_mode"],
        count_pad=given.get("count_include_pad"),
    )
    return w.reshape(y, shape_of(node))


@translates(aten._adaptive_avg_pool2d.default, aten.adaptive_max_pool2d.default, is_layer=True)
def _adaptive_pool(w: Writer, node: fx.Node, x: fx.Node, _: Any) -> str:
    kind = "max" if node.target is aten.adaptive_max_pool2d.default else "mean"
    y = w.add("pool2d", x=_as_images(w, node, x), kind=kind, size=shape_of(node)[-2:])
    return w.reshape(y, shape_of(node))


@translates(interpolate, is_layer=True)
def _resize(
    w: Writer, node: fx.Node, x: fx.Node, _: Any, scales: Any, mode: str, align_corners: Any
) -> str:
    scale_h, scale_w = scales if scales and not align_corners else (None, None)
    for scale, before, after in zip(
        scales or (), shape_of(x)[2:], shape_of(node)[2:], strict=False
    ):
        # Some of PyTorch's kernels then ignore the scale.
        may_round = not isinstance(before, int) or after in (before, 2 * before)
        require(
            scale in (1, 2) or scale >= 3 or not may_round,
            "its size may round to once or twice the input's",
        )
    return w.add(
        "resize2d",
        x=_as_images(w, node, x),
        size=shape_of(node)[2:],
        mode=mode.replace("-", "_"),
        align_corners=align_corners,
        scale_h=scale_h,
        scale_w=scale_w,
    )


@translates(aten.embedding.default, is_layer=True)
def _embedding(w: Writer, node: fx.Node, table: fx.Node, indices: fx.Node, *_: Any) -> str:
    w.float_type_of(table)
    # As an input, a large table is read where PyTorch has it.
    is_weight = table.op == "placeholder" and w.is_known(table)
    return w.add("gather", x=w.input(table) if is_weight else table, indices=indices)
