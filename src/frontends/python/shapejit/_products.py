"""States numpy.matmul's product of strided stacks of matrices as gemm problems."""

import functools
from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

from ._lines import Shape, broadcast_strides


class Strided(NamedTuple):
    shape: Shape
    strides: Shape


class Stack(NamedTuple):
    """A batch axis, with its stride in each operand."""

    extent: int
    a: int
    b: int
    c: int


class Gemm(NamedTuple):
    """One problem, to be run at each index of `loops`."""

    fields: dict[str, int]
    loops: list[Stack]
    a: Strided
    b: Strided
    c: Strided


def with_unit_axis(array: Strided, index: int) -> Strided:
    shape, strides = array
    return Strided((*shape[:index], 1, *shape[index:]), (*strides[:index], 0, *strides[index:]))


def as_matrices(a: Strided, b: Strided) -> tuple[Strided, Strided]:
    """A vector is a row on the left, and a column on the right."""
    return (
        with_unit_axis(a, 0) if len(a.shape) == 1 else a,
        with_unit_axis(b, 1) if len(b.shape) == 1 else b,
    )


@functools.lru_cache(maxsize=4096)
def product_shape(a: Shape, b: Shape) -> Shape:
    """Of two stacks of matrices."""
    if a[-1] != b[-2]:
        raise ValueError(f"b: has {b[-2]} rows, and a has {a[-1]} columns")
    pairs = list(zip_longest(reversed(a[:-2]), reversed(b[:-2]), fillvalue=1))
    if any(i != j and 1 not in (i, j) for i, j in pairs):
        raise ValueError(f"b: its batch {b[:-2]} does not broadcast with a's {a[:-2]}")
    return (*(j if i == 1 else i for i, j in reversed(pairs)), a[-2], b[-1])


def storage_of(matrices: Strided) -> tuple[bool, int] | None:
    """Whether they are stored transposed, and their leading dimension, if a gemm can take them."""
    for transposed, rows, columns in ((False, -2, -1), (True, -1, -2)):
        length = matrices.shape[columns]
        leading = matrices.strides[rows] if matrices.shape[rows] > 1 and length else length
        if (length <= 1 or matrices.strides[columns] == 1) and leading >= length:
            return transposed, leading
    return None


def _merged(stacks: Sequence[Stack]) -> list[Stack]:
    merged: list[Stack] = []
    for stack in stacks:
        if merged and merged[-1][1:] == tuple(stack.extent * step for step in stack[1:]):
            merged[-1] = stack._replace(extent=merged[-1].extent * stack.extent)
        elif stack.extent != 1:
            merged.append(stack)
    return merged


@functools.lru_cache(maxsize=4096)
def gemm_of(a: Strided, b: Strided, c: Strided) -> Gemm:
    """Each must have a storage_of(), and c's may not be transposed."""
    *batch, m, n = c.shape
    k = a.shape[-1]
    steps = [broadcast_strides("", x.shape[:-2], x.strides[:-2], tuple(batch)) for x in (a, b, c)]
    loops = _merged([Stack(*axis) for axis in zip(batch, *steps, strict=True)])
    (ta, lda), (tb, ldb), (_, ldc) = filter(None, map(storage_of, (a, b, c)))
    if loops and loops[-1].b == 0 and not ta:
        # Matrices that share b may be the rows of one.
        rows = loops[-1]
        if rows.a >= k and rows.c >= n if m == 1 else (rows.a, rows.c) == (m * lda, m * ldc):
            lda, ldc = rows.a // m, rows.c // m
            m *= loops.pop().extent
    loops.sort()
    inner = loops.pop() if loops else Stack(1, 0, 0, 0)
    fields: dict[str, int] = {"m": m, "n": n, "k": k, "ta": ta, "tb": tb}
    fields |= {"lda": lda, "ldb": ldb, "ldc": ldc}
    if inner.extent != 1:
        fields |= {"batch": inner.extent, "stride_a": inner.a, "stride_b": inner.b}
        fields |= {"stride_c": inner.c}
    return Gemm(
        fields,
        loops,
        Strided((inner.extent, m, k), (inner.a, 1, lda) if ta else (inner.a, lda, 1)),
        Strided((inner.extent, k, n), (inner.b, 1, ldb) if tb else (inner.b, ldb, 1)),
        Strided((inner.extent, m, n), (inner.c, ldc, 1)),
    )
