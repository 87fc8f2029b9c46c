"""The operators that only move or select elements."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import fx

from .._nodes import Extent, extent_of, hint_of, is_item, shape_of, strides_of, tensor_of
from .writer import Writer, require, translates

aten = torch.ops.aten

RESHAPES = (
    aten.view.default,
    aten._unsafe_view.default,
    aten._reshape_alias.default,
    aten.unsqueeze.default,
    aten.squeeze.default,
    aten.squeeze.dim,
    aten.squeeze.dims,
)


def axis_of(x: fx.Node, dim: int) -> int:
    return dim % max(len(shape_of(x)), 1)


def _with(shape: Sequence[Extent], axis: int, extent: Extent) -> list[Extent]:
    return [*shape[:axis], extent, *shape[axis + 1 :]]


def _position(x: fx.Node, axis: int, index: Any) -> Extent:
    """Counted from the start. PyTorch has guarded on the signs that this looks at."""
    if hint_of(index) >= 0:
        return extent_of(index)
    is_before_start = hint_of(index) + hint_of(tensor_of(x).shape[axis]) < 0
    return 0 if is_before_start else extent_of(index) + shape_of(x)[axis]


def part_of(w: Writer, x: Any, axis: int, start: Extent, count: Extent, step: int = 1) -> str:
    return w.add(
        "slice", x=x, axis=axis, start=start, stop=start + (count - 1) * step + 1, step=step
    )


@translates(aten.alias.default, aten.detach.default)
def _alias(w: Writer, node: fx.Node, x: fx.Node) -> str:
    return w.name(x)


@translates(aten.as_strided.default)
def _restride(w: Writer, node: fx.Node, x: fx.Node, _: Any, __: Any, offset: Any) -> str:
    """Pooling to one pixel marks its result as channels-last this way."""
    axes = zip(shape_of(x), strides_of(x), strides_of(node), strict=False)
    moves_nothing = all(extent == 1 or old == new for extent, old, new in axes)
    require(offset is None and shape_of(x) == shape_of(node) and moves_nothing, "it moves elements")
    return w.name(x)


@translates(*RESHAPES)
def _reshape(w: Writer, node: fx.Node, x: fx.Node, *_: Any) -> str:
    return w.reshape(x, shape_of(node))


@translates(aten.expand.default)
def _expand(w: Writer, node: fx.Node, x: fx.Node, *_: Any) -> str:
    return w.add("expand", x=x, shape=shape_of(node))


@translates(aten.permute.default)
def _permute(w: Writer, node: fx.Node, x: fx.Node, dims: Sequence[int]) -> str:
    return w.permute(x, [axis_of(x, dim) for dim in dims])


@translates(aten.transpose.int, aten.t.default)
def _transpose(w: Writer, node: fx.Node, x: fx.Node, first: int = 0, second: int = -1) -> str:
    first, second = axis_of(x, first), axis_of(x, second)
    swapped = {first: second, second: first}
    return w.permute(x, [swapped.get(axis, axis) for axis in range(len(shape_of(x)))])


@translates(aten.slice.Tensor)
def _slice(w: Writer, node: fx.Node, x: fx.Node, dim: int, start: Any, _: Any, step: Any) -> str:
    require(isinstance(step, int), "its step changes between calls")
    if shape_of(node) == shape_of(x):
        return w.name(x)
    axis = axis_of(x, dim)
    first = 0 if start is None else _position(x, axis, start)
    return part_of(w, x, axis, first, shape_of(node)[axis], step)


@translates(aten.select.int)
def _select(w: Writer, node: fx.Node, x: fx.Node, dim: int, index: Any) -> str:
    axis = axis_of(x, dim)
    return w.reshape(part_of(w, x, axis, _position(x, axis, index), 1), shape_of(node))


# For these, `node` picks one of the results.
@translates(aten.unbind.int)
def _unbind(w: Writer, node: fx.Node, x: fx.Node, dim: int) -> str:
    return _select(w, node, x, dim, node.args[1]) if is_item(node) else w.name(x)


@translates(aten.split.Tensor, aten.split_with_sizes.default)
def _split(w: Writer, node: fx.Node, x: fx.Node, _: Any, dim: int) -> str:
    if not is_item(node):
        return w.name(x)
    axis = axis_of(x, dim)
    earlier = node.args[0].meta["val"][: node.args[1]]
    start = sum(extent_of(part.shape[axis]) for part in earlier)
    return part_of(w, x, axis, start, shape_of(node)[axis])


@translates(aten.clone.default)
def _clone(w: Writer, node: fx.Node, x: fx.Node, *_: Any) -> str:
    w.float_type_of(x)
    return w.name(x)


@translates(aten.copy.default)
def _copy(w: Writer, node: fx.Node, _: fx.Node, source: fx.Node, *__: Any) -> str:
    return w.add("expand", x=w.cast(source, w.float_type_of(node)), shape=shape_of(node))


@translates(aten.cat.default)
def _cat(w: Writer, node: fx.Node, parts: Sequence[fx.Node], dim: int) -> str:
    names = [w.cast(part, w.float_type_of(node)) for part in parts if 0 not in shape_of(part)]
    return w.add("concat", x=names, axis=axis_of(node, dim))


@translates(aten.stack.default)
def _stack(w: Writer, node: fx.Node, parts: Sequence[fx.Node], dim: int) -> str:
    axis, dtype = axis_of(node, dim), w.float_type_of(node)
    names = [w.reshape(w.cast(part, dtype), _with(shape_of(node), axis, 1)) for part in parts]
    return w.add("concat", x=names, axis=axis)


@translates(aten.constant_pad_nd.default)
def _pad(w: Writer, node: fx.Node, x: fx.Node, pads: Sequence[Any], number: Any) -> str:
    require(not isinstance(number, fx.Node), "it takes a number that changes between calls")
    require(all(hint_of(pad) >= 0 for pad in pads), "its padding is negative")
    name, shape, dtype = w.name(x), shape_of(x), w.float_type_of(node)
    for axis, *sides in zip(reversed(range(len(shape))), pads[::2], pads[1::2], strict=False):
        before, after = (
            [w.filled(_with(shape, axis, count), number, dtype)] if count != 0 else []
            for count in map(extent_of, sides)
        )
        if before or after:
            name = w.add("concat", x=[*before, name, *after], axis=axis)
        shape = tuple(_with(shape, axis, shape_of(node)[axis]))
    return name


@translates(aten.roll.default)
def _roll(w: Writer, node: fx.Node, x: fx.Node, shifts: Sequence[Any], dims: Sequence[int]) -> str:
    w.float_type_of(x)
    require(dims, "it rolls the flattened tensor")
    name = w.name(x)
    for shift, axis in zip(shifts, (axis_of(x, dim) for dim in dims), strict=True):
        count = shape_of(x)[axis]
        require(
            isinstance(shift, int) and isinstance(count, int), "its shift changes between calls"
        )
        if moved := shift % count:
            last = part_of(w, name, axis, count - moved, moved)
            name = w.add("concat", x=[last, part_of(w, name, axis, 0, count - moved)], axis=axis)
    return name


@translates(aten.repeat.default)
def _repeat(w: Writer, node: fx.Node, x: fx.Node, repeats: Sequence[Any]) -> str:
    w.float_type_of(x)
    shape = (1,) * (len(repeats) - len(shape_of(x))) + shape_of(x)
    pairs = [pair for pair in zip(map(extent_of, repeats), shape, strict=True) if pair != (1, 1)]
    once = w.reshape(x, [extent for _, own in pairs for extent in (1, own)])
    tiled = w.add("expand", x=once, shape=[extent for pair in pairs for extent in pair])
    return w.reshape(tiled, shape_of(node))


@translates(aten.pixel_shuffle.default)
def _pixel_shuffle(w: Writer, node: fx.Node, x: fx.Node, factor: int) -> str:
    w.float_type_of(x)
    parts = w.reshape(x, (-1, shape_of(node)[-3], factor, factor, *shape_of(x)[-2:]))
    return w.reshape(w.permute(parts, (0, 1, 4, 2, 5, 3)), shape_of(node))
