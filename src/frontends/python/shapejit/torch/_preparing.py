"""Changes to a captured graph, before and after AOTAutograd, that let us take more of it."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch._dynamo.source import AttrSource
from torch.nn import functional

from ._nodes import (
    is_operator,
    is_pure,
    order_of,
    returned_in,
    shape_of,
    strides_of,
    symbols_in,
    tensor_of,
)
from ._operators import define

_RESIZE_MODES = ("nearest", "nearest-exact", "bilinear")
_TAKE_ONLY_A_SHAPE = [
    form.format(filling)
    for form in ("new_{}", "{}_like")
    for filling in ("empty", "zeros", "ones", "full")
]


def _interpolate(
    x: Tensor, size: Sequence[int], scales: Sequence[float] | None, mode: str, align_corners: Any
) -> Any:
    return functional.interpolate(x, None if scales else size, scales, mode, align_corners)


def _fake_interpolate(x: Tensor, *options: Any) -> Any:
    """On a GPU, PyTorch's own fake does not keep channels last for an image with few of them."""
    y = _interpolate(x, *options)
    return y.contiguous(memory_format=torch._prims_common.suggest_memory_format(x))


define(
    "interpolate(Tensor x, SymInt[] size, float[]? scales, str mode, bool? corners) -> Tensor",
    _interpolate,
    _fake_interpolate,
)
interpolate = torch.ops.shapejit.interpolate.default


def _resized(
    input: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Any:
    """functional.interpolate, which AOTAutograd would take apart into indexing."""
    sizes, scales = (n if isinstance(n, Sequence) else [n, n] for n in (size, scale_factor))
    is_plain = all(isinstance(n, int | torch.SymInt) for n in sizes) or all(
        isinstance(n, int | float) for n in scales
    )
    has_kernel = input.dim() == 4 and mode in _RESIZE_MODES and not antialias
    # Autocast computes it in f32 on a GPU.
    is_cast = torch.is_autocast_enabled(input.device.type) and input.dtype != torch.float32
    has_tangent = torch.autograd.forward_ad._current_level >= 0
    is_mapped = torch._C._are_functorch_transforms_active()
    if (
        not (is_plain and has_kernel)
        or recompute_scale_factor
        or is_cast
        or has_tangent
        or is_mapped
    ):
        options = (mode, align_corners, recompute_scale_factor, antialias)
        return functional.interpolate(input, size, scale_factor, *options)
    if size is None:
        return interpolate(input, [], [*map(float, scales)], mode, align_corners)
    return interpolate(input, sizes, None, mode, align_corners)


def _attend(
    inputs: Sequence[Tensor], heads: int, weights: Sequence[Tensor], mask: Any, mask_type: Any
) -> Any:
    """As the fused kernels of torch.nn do it, for which any mask that is not 0 hides a key."""
    projection, bias, *last = weights
    parts = zip(inputs, projection.chunk(3), bias.chunk(3), strict=True)
    q, k, v = (functional.linear(*part).unflatten(2, (heads, -1)).transpose(1, 2) for part in parts)
    if mask is not None:
        is_of_padding = mask_type == 1 and mask.dim() == 2
        mask = (mask[:, None, None] if is_of_padding else mask) == 0
    mixed = functional.scaled_dot_product_attention(q, k, v, mask)
    return functional.linear(mixed.transpose(1, 2).flatten(2), *last)


def _multi_head_attention(*arguments: Any) -> Any:
    q, k, v, _, heads, *weights, mask, needs_weights, _, mask_type = arguments
    if needs_weights or q.is_nested:
        return torch._native_multi_head_attention(*arguments)
    return _attend((q, k, v), heads, weights, mask, mask_type), None


def _encoder_layer(*arguments: Any) -> Any:
    x, width, heads, *attention, uses_gelu, norms_first, eps = arguments[:10]
    first_norm, second_norm, up, down = (arguments[at : at + 2] for at in range(10, 18, 2))
    if x.is_nested:
        return torch._transformer_encoder_layer_fwd(*arguments)

    def attend(x: Tensor) -> Any:
        return _attend((x, x, x), heads, attention, *arguments[18:])

    def feed_forward(x: Tensor) -> Any:
        activation = functional.gelu if uses_gelu else functional.relu
        return functional.linear(activation(functional.linear(x, *up)), *down)

    for part, norm in ((attend, first_norm), (feed_forward, second_norm)):
        if norms_first:
            x = x + part(functional.layer_norm(x, (width,), *norm, eps))
        else:
            x = functional.layer_norm(x + part(x), (width,), *norm, eps)
    return x


# What stands in for each, and how many arguments that needs.
_STAND_INS = {
    functional.interpolate: (_resized, None),
    torch._native_multi_head_attention: (_multi_head_attention, 13),
    torch._transformer_encoder_layer_fwd: (_encoder_layer, 20),
}


def _specialize_float_attributes(graph: fx.Graph) -> None:
    """With dynamic=True even a layer's eps would arrive as a tensor, and on the CPU."""
    for node in graph.find_nodes(op="call_method", target="item"):
        argument = node.args[0].meta.get("grapharg")
        if argument and argument.pass_arg_as_tensor and isinstance(argument.source, AttrSource):
            float(node.meta["example_value"])  # It adds a guard.


def prepare(module: fx.GraphModule) -> None:
    _specialize_float_attributes(module.graph)
    for function, (stand_in, count) in _STAND_INS.items():
        for node in module.graph.find_nodes(op="call_function", target=function):
            if count in (None, len(node.args)):
                node.target = stand_in
    module.recompile()


def _merge_repeats(graph: fx.Graph) -> None:
    """Each layer converts its mask anew. PyTorch's own pass would merge random numbers too."""
    returned = returned_in(graph)
    firsts: dict[tuple[Any, str], fx.Node] = {}
    for node in graph.nodes:
        if is_pure(node) and node not in returned:
            first = firsts.setdefault((node.target, repr((node.args, node.kwargs))), node)
            if first is not node:
                node.replace_all_uses_with(first)


def simplify(graph: fx.Graph) -> None:
    """Of the functional graph. A call such as zeros_like(x) no longer waits for x."""
    for node in graph.nodes:
        name = node.target.overloadpacket.__name__ if is_operator(node) else ""
        like = node.args[0] if name in _TAKE_ONLY_A_SHAPE else None
        if like and not symbols_in([*shape_of(like), *strides_of(like)]):
            where = {"dtype": tensor_of(like).dtype, "device": tensor_of(like).device}
            layout = (shape_of(like), order_of(node if name.endswith("_like") else like))
            with graph.inserting_before(node):
                blank = graph.call_function(torch.ops.aten.empty_permuted.default, layout, where)
            blank.meta["val"] = like.meta["val"]
            node.update_arg(0, blank)
    _merge_repeats(graph)
    graph.eliminate_dead_code()
