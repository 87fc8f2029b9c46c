"""Writes problem lines, and the arithmetic of strides that goes into them."""

import functools
import math
import operator
from collections.abc import Iterable, Sequence

Shape = tuple[int, ...]


@functools.lru_cache(maxsize=4096)
def line_of(operation: str, **fields: int | float | str | Shape | None) -> str:
    """Leaves out the fields that are None."""
    words = [operation]
    x = fields.get("x")
    rank = len(x) - 2 if isinstance(x, tuple) else 0
    for name, value in fields.items():
        if isinstance(value, tuple):
            is_list = name == "perm" or (name == "pad" and len(value) == 2 * rank)
            words.append(f"{name}={(',' if is_list else 'x').join(map(str, value))}")
        elif value is not None:
            words.append(f"{name}={int(value) if isinstance(value, bool) else value}")
    return " ".join(words)


def integers(name: str, given: int | Sequence[int], *lengths: int) -> Shape:
    """An argument of one number, or of one of these many, repeated up to the last of them."""
    values = [*given] if isinstance(given, Iterable) else [given]
    if len(values) not in (1, *lengths):
        counts = " or ".join(map(str, sorted({1, *lengths})))
        raise ValueError(f"{name}: expected {counts} numbers")
    if not all(hasattr(value, "__index__") for value in values):
        raise TypeError(f"{name}: expected integers, got {given!r}")
    return tuple(map(operator.index, values)) * (lengths[-1] // len(values))


def word(name: str, given: str | None, example: str) -> str | None:
    """An argument that goes into a line as it is, and so may not hold another field."""
    if not (given is None or isinstance(given, str) and given.isalnum()):
        raise ValueError(f"{name}: expected a name such as {example!r}, got {given!r}")
    return given


@functools.lru_cache(maxsize=4096)
def dense_strides(shape: Shape) -> Shape:
    return tuple(math.prod(max(n, 1) for n in shape[i + 1 :]) for i in range(len(shape)))


def channels_last_strides(shape: Sequence[int]) -> Shape:
    strides = [shape[1]]
    for extent in shape[:1:-1]:
        strides.append(strides[-1] * extent)
    return (strides.pop(), 1, *strides[::-1])


def is_channels_last(shape: Sequence[int], strides: Sequence[int]) -> bool:
    """Images that are dense in both orders count as channels first."""
    steps = [step for extent, step in zip(shape[2:], strides[2:], strict=True) if extent > 1]
    return shape[1] > 1 and bool(steps) and 0 < abs(strides[1]) < abs(steps[-1])


def same_strides(shape: Sequence[int], first: Sequence[int], second: Sequence[int]) -> bool:
    return all(n <= 1 or a == b for n, a, b in zip(shape, first, second, strict=True))


def broadcast_strides(name: str, shape: Shape, strides: Shape, wanted: Shape) -> Shape:
    missing = len(wanted) - len(shape)
    if missing < 0 or any(n not in (1, m) for n, m in zip(shape, wanted[missing:], strict=True)):
        raise ValueError(f"{name}: its shape {shape} does not broadcast to {wanted}")
    return (0,) * missing + tuple(0 if n == 1 else s for n, s in zip(shape, strides, strict=True))


def with_last_two_swapped(axes: Shape) -> Shape:
    return (*axes[:-2], *axes[:-3:-1])
