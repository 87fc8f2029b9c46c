"""With gradients on, a captured graph's convolutions become a differentiable operator of ours.

A layer relates x, w and y. The operator is given two of them, and computes the third: y, the
gradient of x (which is also a transposed layer), or that of w. So its gradients call it again.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch._subclasses.fake_tensor import FakeTensor

from .._arrays import stream_ordered_bytes
from .._call import alignment
from .._core import DTYPES, View
from .._epilogue import name_of_dtype
from .._lines import channels_last_strides, dense_strides, is_channels_last, line_of, same_strides
from .._runtime import compile
from .._windows import Window
from ._operators import define
from ._region import math_of

_OF_X, _OF_W, _OF_Y = range(3)  # The places of the operands.
_PASSES = {_OF_X: "_backward_data", _OF_W: "_backward_weights", _OF_Y: ""}
_FORWARD = (torch.conv1d, torch.conv2d, torch.conv3d)
_TRANSPOSED = (torch.conv_transpose1d, torch.conv_transpose2d, torch.conv_transpose3d)
_DEFAULTS = {"bias": None, "stride": 1, "padding": 0, "dilation": 1, "groups": 1}
_FORWARD_NAMES = "input weight bias stride padding dilation groups".split()
_TRANSPOSED_NAMES = "input weight bias stride padding output_padding groups dilation".split()


def _is_dense_with_channels_last(tensor: Tensor) -> bool:
    return same_strides(tensor.shape, tensor.stride(), channels_last_strides(tensor.shape))


def _empty_result(
    x: Any, w: Any, y: Any, _: Any, shape: Sequence[int], channels_last: bool, *window: Any
) -> Any:
    strides = channels_last_strides(shape) if channels_last else dense_strides(tuple(shape))
    return (y if x is None else x).new_empty_strided(shape, strides)


def _is_product(x: Tensor, w: Tensor, y: Tensor, groups: int) -> bool:
    """Then it needs no packing, which new weights would take at every step."""
    is_pointwise = groups == 1 and w.numel() == len(w) * w.shape[1] and x.shape[2:] == y.shape[2:]
    return is_pointwise and all(map(_is_dense_with_channels_last, (x, w, y)))


def _product_line(missing: int, x: Tensor, w: Tensor, **fields: Any) -> str:
    pixels, (k, c) = x.numel() // x.shape[1], w.shape[:2]
    if missing == _OF_X:
        return line_of("gemm", m=pixels, n=c, k=k, **fields)
    return line_of("gemm", m=pixels, n=k, k=c, tb=True, **fields)


def _layer_line(
    missing: int, x: Tensor, w: Tensor, y: Tensor, window: Window, **fields: Any
) -> str:
    is_nhwc = is_channels_last(x.shape, x.stride()) or is_channels_last(y.shape, y.stride())
    return line_of(
        f"conv{x.dim() - 2}d{_PASSES[missing]}",
        x=tuple(x.shape),
        k=y.shape[1],
        **window.fields(),
        layout="nhwc" if is_nhwc else "nchw",
        x_strides=x.stride(),
        y_strides=y.stride(),
        w_layout="ohwi" if _is_dense_with_channels_last(w) else "oihw",
        **fields,
    )


def _run(
    x: Any, w: Any, y: Any, bias: Any, shape: Sequence[int], channels_last: bool, *sliding: Any
) -> Any:
    result = _empty_result(x, w, y, bias, shape, channels_last)
    missing = [tensor is None for tensor in (x, w, y)].index(True)
    x, w, y = (result if tensor is None else tensor.detach() for tensor in (x, w, y))
    w = w if _is_dense_with_channels_last(w) else w.contiguous()
    bias = None if bias is None else bias.detach().contiguous()
    views = [View.of(tensor, "convolution") for tensor in (x, w, y, bias) if tensor is not None]
    *steps, groups = sliding
    window = Window.of(w.shape[2:], *steps)
    may_round = x.is_cuda and x.dtype == torch.float32
    fields: dict[str, Any] = {
        "dtype": DTYPES[name_of_dtype(x.dtype)],
        "bias": bias is not None,
        "math": math_of(torch.backends.cudnn.conv) if may_round else None,
        "align": alignment(views),
    }
    first = y if missing == _OF_X else x
    if missing != _OF_W and not any(window.pad) and _is_product(x, w, y, groups):
        rows, out = (own.movedim(1, -1).flatten(0, -2) for own in (first, result))
        product = compile(_product_line(missing, x, w, **fields), views[0].target)
        product(rows, w.flatten(1), bias, out=out)
        return result
    kernel = compile(
        _layer_line(missing, x, w, y, window, groups=groups, **fields), views[0].target
    )
    if missing == _OF_W:
        kernel(x, y, out=result)
    elif x.is_cuda:
        memory = stream_ordered_bytes(x, kernel._packed_size)
        kernel(first, kernel._pack_into(memory, views[1]), bias, out=result)
    else:
        kernel(first, kernel.pack(w), bias, out=result)
    return result


def _with_channels_last(images: Tensor) -> Tensor:
    """Inductor has the kernel that makes them write so."""
    return images.movedim(1, -1).contiguous().movedim(-1, 1)


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, run: Any, x: Any, w: Any, y: Any, bias: Any, *layer: Any) -> Any:
        ctx.save_for_backward(x, w, y)
        _, ctx.channels_last, *ctx.window = layer
        return run(x, w, y, bias, *layer)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Any, ...]:
        saved = ctx.saved_tensors
        if ctx.channels_last and saved[_OF_W] is not None:
            gradient = _with_channels_last(gradient)
        known = [gradient if tensor is None else tensor for tensor in saved]

        def gradient_of(place: int) -> Any:
            like = known[place]
            others = [None if index == place else tensor for index, tensor in enumerate(known)]
            # An optimizer is fastest with a gradient that lies as its weights do.
            channels_last = (
                _is_dense_with_channels_last(like) if place == _OF_W else ctx.channels_last
            )
            return convolution(*others, None, like.shape, channels_last, *ctx.window)

        wanted = ctx.needs_input_grad[1:]
        of_bias = gradient.sum((0, *range(2, gradient.dim()))) if wanted[3] else None
        of_factors = (gradient_of(place) if wanted[place] else None for place in range(3))
        return None, *of_factors, of_bias, *[None] * 6


define(
    "convolution(Tensor? x, Tensor? w, Tensor? y, Tensor? bias, int[] shape, bool channels_last,"
    " int[] stride, int[] padding, int[] dilation, int groups) -> Tensor",
    _run,
    _empty_result,
    _Convolution.apply,
)
convolution = torch.ops.shapejit.convolution.default


def _has_kernel(tensor: Any) -> bool:
    """Symbolic extents would compile for each size."""
    return (
        type(tensor) is FakeTensor
        and all(isinstance(extent, int) and extent > 0 for extent in tensor.shape)
        and (tensor.is_cuda and not torch.version.hip or tensor.is_cpu)
        and tensor.dtype in (torch.float32, *(torch.float16, torch.bfloat16) * tensor.is_cuda)
    )


def _replace(node: fx.Node, uses_inductor: bool) -> bool:
    is_transposed = node.target in _TRANSPOSED
    names = _TRANSPOSED_NAMES if is_transposed else _FORWARD_NAMES
    given = _DEFAULTS | dict(zip(names, node.args, strict=False)) | dict(node.kwargs)
    operands = [given.pop(name) for name in names[:3]]
    values = [own.meta["example_value"] for own in (*operands, node) if own is not None]
    x, w, result = *values[:2], values[-1]
    is_plain = all(isinstance(n, int) for n in torch.utils._pytree.tree_leaves(given))
    if not (is_plain and all(map(_has_kernel, values)) and x.dim() == w.dim()):
        return False
    window = Window.of(w.shape[2:], given["stride"], given["padding"], given["dilation"])
    # With so much output padding, it is the gradient of no layer.
    if is_transposed and window.output_size(result.shape[2:]) != x.shape[2:]:
        return False
    graph = node.graph
    with graph.inserting_before(node):
        # The result has the type that autocast chose.
        x, w, bias = (own and graph.call_method("to", (own, result.dtype)) for own in operands)
        if uses_inductor:
            last = graph.call_method("contiguous", (graph.call_method("movedim", (x, 1, -1)),))
            x = graph.call_method("movedim", (last, -1, 1))
        factors = (None, w, x) if is_transposed else (x, w, None)
        layer = (tuple(result.shape), uses_inductor or not result.is_contiguous())
        sliding = (window.stride, window.pad, window.dilation, given["groups"])
        y = graph.call_function(convolution, (*factors, bias, *layer, *sliding))
        # The model may take a view of it. Inductor makes no copy unless it must.
        y = graph.call_method("contiguous", (y,)) if result.is_contiguous() else y
    node.replace_all_uses_with(y, propagate_meta=True)
    graph.erase_node(node)
    return True


def take_convolutions(module: fx.GraphModule, uses_inductor: bool) -> set[fx.Node]:
    """Returns the nodes that it has replaced."""
    nodes = list(module.graph.nodes)
    has_tangents = torch.autograd.forward_ad._current_level >= 0 or any(
        node.target is torch._C._enter_dual_level for node in nodes
    )
    layers = [node for node in nodes if node.target in _FORWARD + _TRANSPOSED and not has_tangents]
    taken = {node for node in layers if _replace(node, uses_inductor)}
    module.recompile()
    return taken
