import functools
import re
import string
from typing import Any, NamedTuple

from ._call import Call, alignment
from ._core import View
from ._lines import Shape, dense_strides, line_of, word
from ._nest import line_dtype
from ._tracing import traceable

_SUBSCRIPTS = re.compile(r"({0}),({0})(?:->({0}))?".format(r"[a-zA-Z]*(?:\.\.\.)?[a-zA-Z]*"))


class Contraction(NamedTuple):
    indices: str  # As a problem line has them.
    shapes: tuple[Shape, ...]  # Of a and b after broadcasting, and of the result.


def _labels(subscripts: str, name: str, rank: int) -> list[str]:
    """One for each axis. Those that `...` stands for are numbers, counted from its last."""
    before, dots, after = subscripts.partition("...")
    unnamed = rank - len(before + after)
    if unnamed < 0 or (unnamed > 0 and not dots):
        raise ValueError(f"{name}: has {rank} axes, and its subscripts are {subscripts!r}")
    return [*before, *map(str, reversed(range(unnamed))), *after]


@functools.lru_cache(maxsize=4096)
def contraction_of(subscripts: str, a: Shape, b: Shape) -> Contraction:
    parts = _SUBSCRIPTS.fullmatch("".join(subscripts.split()))
    if not parts:
        raise ValueError(
            f"subscripts: expected those of two operands, as in 'ij,jk->ik', got {subscripts!r}"
        )
    factors = _labels(parts[1], "a", len(a)), _labels(parts[2], "b", len(b))
    labels = [*factors[0], *factors[1]]
    extents: dict[str, int] = {}
    for name, own, shape in zip("ab", factors, (a, b), strict=True):
        for label, extent in zip(own, shape, strict=True):
            earlier = extents.get(label, 1)
            if shape[own.index(label)] != extent or 1 != earlier != extent != 1:
                raise ValueError(
                    f"{name}: its shape {shape} does not agree with {subscripts!r} and a's {a}"
                )
            extents[label] = earlier if extent == 1 else extent
    unnamed = sum(map(str.isdigit, extents))
    once = sorted(label for label in extents if label.isalpha() and labels.count(label) == 1)
    of_result = "..." + "".join(once) if parts[3] is None else parts[3]
    result = _labels(of_result, "the result", len(of_result.replace("...", "")) + unnamed)
    if len(set(result)) < len(result) or not extents.keys() >= set(result):
        raise ValueError(
            f"subscripts: the result's must be a factor's, and appear once; got {subscripts!r}"
        )
    letters = dict(zip(extents, string.ascii_lowercase, strict=False))
    lists = (*factors, result)
    indices = "{},{}->{}".format(
        *("".join(letters.get(label, "z") for label in own) for own in lists)
    )
    return Contraction(indices, tuple(tuple(map(extents.__getitem__, own)) for own in lists))


def _broadcast(view: View, shape: Shape) -> View:
    return view.restrided(
        shape, [step if n > 1 else 0 for n, step in zip(view.shape, view.strides, strict=True)]
    )


@traceable
def einsum(subscripts: str, a: Any, b: Any, *, math: str | None = None, out: Any = None) -> Any:
    """As numpy.einsum, for two operands of one type of float."""
    if not isinstance(subscripts, str):
        raise TypeError(f"subscripts: expected a string such as 'ij,jk->ik', got {subscripts!r}")
    call = Call(a, "a", True)
    dtype = line_dtype("a", call.dtype_name())
    second = call.input(b, "b")
    if second.dtype != call.first.dtype:
        raise TypeError(f"b: expected {call.first.dtype} like a, got {second.dtype}")
    indices, (a_shape, b_shape, shape) = contraction_of(subscripts, call.first.shape, second.shape)
    left, right = _broadcast(call.first, a_shape), _broadcast(second, b_shape)
    c = call.output(out, shape, dense_strides(shape), second.dtype)
    line = line_of(
        "einsum",
        indices=indices,
        a=a_shape,
        b=b_shape,
        a_strides=left.strides or None,
        b_strides=right.strides or None,
        c_strides=c.strides or None,
        dtype=dtype,
        math=word("math", math, "tf32"),
        align=alignment([left, right, c]),
    )
    call.compile(line)(left, right, out=c)
    return call.result()
