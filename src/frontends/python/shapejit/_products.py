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
    """A batch axis, with its stride in a, b, c and then each of an expression's operands."""

    extent: int
    steps: Shape


class Gemm(NamedTuple):
    """One problem, to be run at each index of `loops`."""

    fields: dict[str, int]
    loops: list[Stack]
    arrays: list[Strided]  # As the problem takes them, in the order of a Stack.
    operand_strides: list[Shape]

    def offsets(self) -> list[Shape]:
        """Of the arrays, for each run."""
        runs = [(0,) * len(self.arrays)]
        for extent, steps in self.loops:
            runs = [
                tuple(offset + i * step for offset, step in zip(run, steps, strict=True))
                for run in runs
                for i in range(extent)
            ]
        return runs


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
        if merged and merged[-1].steps == tuple(stack.extent * step for step in stack.steps):
            merged[-1] = stack._replace(extent=merged[-1].extent * stack.extent)
        elif stack.extent != 1:
            merged.append(stack)
    return merged


@functools.lru_cache(maxsize=4096)
def gemm_of(a: Strided, b: Strided, c: Strided, *operands: Strided) -> Gemm:
    """The three must have a storage_of(), and c's is not transposed. Operands have c's shape."""
    *batch, m, n = c.shape
    k = a.shape[-1]
    steps = [
        broadcast_strides("", x.shape[:-2], x.strides[:-2], tuple(batch))
        for x in (a, b, c, *operands)
    ]
    loops = _merged([Stack(axis[0], axis[1:]) for axis in zip(batch, *steps, strict=True)])
    (ta, lda), (tb, ldb), (_, ldc) = filter(None, map(storage_of, (a, b, c)))
    row_steps = [lda, 0, ldc, *(x.strides[-2] for x in operands)]
    if loops and not ta:
        # Matrices that share b may be the rows of one.
        outer = loops[-1].steps
        are_rows = outer[1] == 0 and outer[0] >= k and outer[2] >= n
        if are_rows if m == 1 else outer == tuple(m * step for step in row_steps):
            row_steps = [step // m for step in outer]
            m *= loops.pop().extent
    lda, _, ldc, *operand_rows = row_steps
    loops.sort()
    count, inner = loops.pop() if loops else Stack(1, (0,) * len(steps))
    fields: dict[str, int] = {"m": m, "n": n, "k": k, "ta": ta, "tb": tb}
    fields |= {"lda": lda, "ldb": ldb, "ldc": ldc}
    if count != 1:
        fields |= {"batch": count, "stride_a": inner[0], "stride_b": inner[1], "stride_c": inner[2]}
    arrays = [
        Strided((count, m, k), (inner[0], 1, lda) if ta else (inner[0], lda, 1)),
        Strided((count, k, n), (inner[1], 1, ldb) if tb else (inner[1], ldb, 1)),
        Strided((count, m, n), (inner[2], ldc, 1)),
    ]
    for x, step, row in zip(operands, inner[3:], operand_rows, strict=True):
        arrays.append(Strided((count, m, n), (step, row, x.strides[-1])))
    return Gemm(fields, loops, arrays, [x.strides for x in arrays[3:]])
