"""What the one-shot calls share: it fits arrays to a kernel, and a kernel to the arrays."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from ._arrays import Fresh, mark_written
from ._core import Kernel, View
from ._lines import Shape, broadcast_strides, dense_strides, line_of, same_strides
from ._runtime import kernel_for_one_call

_TYPE_OF_SIZE = {1: "u8", 2: "f16", 4: "f32", 8: "f64", 16: "c128"}


def alignment(views: Sequence[View], *steps: int) -> int | None:
    """The `align` field for these views, moved by multiples of `steps` bytes."""
    usual = min(views[0].itemsize, 8) if views[0].target == "cpu" else 16
    found = math.gcd(usual, *(view.address for view in views), *steps)
    return found if found < usual else None


def _aligned_view(array: Any, name: str, stream: int | None = None) -> View:
    view = View.of(array, name, stream)
    if view.address % math.gcd(view.itemsize, 8) and 0 not in view.shape:
        raise ValueError(f"{name}: its elements are not aligned to their size")
    return view


class Call:
    """The first input decides the device, the stream and the kind of the result."""

    def __init__(self, first: Any, name: str, wait: bool) -> None:
        self.first = _aligned_view(first, name)
        self.like = first
        self._wait = wait
        self._inputs = [self.first]
        self._out: Any = None
        self._given: View | None = None
        self._fresh: Fresh | None = None

    def view(self, array: Any, name: str, shape: Shape | None) -> View:
        view = _aligned_view(array, name, self.first.stream)
        if view.target != self.first.target:
            raise ValueError(f"{name}: is on {view.target}, not {self.first.target}")
        if shape is not None and view.shape != shape:
            raise ValueError(f"{name}: expected shape {shape}, got {view.shape}")
        return view

    def input(self, array: Any, name: str, shape: Shape | None = None) -> View:
        self._inputs.append(self.view(array, name, shape))
        return self._inputs[-1]

    def dtype_name(self) -> str:
        """The first input's, as its own library spells it if ours is no help."""
        own = self.first.dtype
        is_only_a_size = own.removeprefix("opaque").isdigit()
        return str(getattr(self.like, "dtype", own)) if is_only_a_size else own

    def compile(self, line: str) -> Kernel:
        return kernel_for_one_call(line, self.first.target, self._wait)

    def copy(self, source: View, to: View) -> View:
        if source.itemsize not in _TYPE_OF_SIZE:
            raise TypeError(f"elements of {source.itemsize} bytes cannot be moved")
        rank = len(source.shape)
        line = line_of(
            "transpose",
            shape=source.shape,
            perm=tuple(range(rank)) or None,
            x_strides=source.strides or None,
            y_strides=to.strides or None,
            dtype=_TYPE_OF_SIZE[source.itemsize],
            align=alignment([source, to]),
        )
        self.compile(line)(source, out=to)
        return to

    def dense(self, view: View) -> View:
        """The view itself if it is row-major, and otherwise a copy."""
        strides = dense_strides(view.shape)
        if same_strides(view.shape, view.strides, strides):
            return view
        return self.copy_with_strides(view, strides)

    def dense_matrices(self, stack: View) -> View:
        """Like dense(), but a matrix that the stack repeats is copied once."""
        batch = zip(stack.shape[:-2], stack.strides, strict=False)
        distinct = (*(min(n, 1) if stride == 0 else n for n, stride in batch), *stack.shape[-2:])
        copy = self.dense(stack.restrided(distinct, stack.strides))
        steps = broadcast_strides("", distinct[:-2], copy.strides[:-2], stack.shape[:-2])
        return copy.restrided(stack.shape, steps + copy.strides[-2:])

    def copy_with_strides(self, view: View, strides: Shape) -> View:
        fresh = Fresh(self.like, self.first, view.shape, tuple(map(abs, strides)), view.dtype)
        start = sum((1 - n) * min(step, 0) for n, step in zip(view.shape, strides, strict=True))
        self._inputs.append(fresh.view.restrided(view.shape, strides, start))
        return self.copy(view, self._inputs[-1])

    def output(
        self,
        out: Any,
        shape: Shape,
        strides: Shape,
        dtype: str,
        suits: Callable[[View], bool] = lambda _: True,
    ) -> View:
        """Where the kernel is to write, once all inputs are known."""
        if out is not None:
            self._out = out
            self._given = given = self.view(out, "out", shape)
            if given.dtype != dtype:
                raise TypeError(f"out: expected {dtype}, got {given.dtype}")
            if dtype.startswith("opaque") and out.dtype != self.like.dtype:
                raise TypeError(f"out: expected {self.like.dtype}, got {out.dtype}")
            if given.read_only:
                raise ValueError("out: is read-only")
            if any(n > 1 and s == 0 for n, s in zip(shape, given.strides, strict=True)) and all(
                shape
            ):
                raise ValueError("out: is broadcast, and so overlaps itself")
            if suits(given) and not any(map(given.overlaps, self._inputs)):
                return given
        self._fresh = Fresh(self.like, self.first, shape, strides, dtype)
        return self._fresh.view

    def result(self) -> Any:
        mark_written(self._out)
        if self._fresh is None:
            return self._out
        if self._given is None:
            return self._fresh.result()
        self.copy(self._fresh.view, self._given)
        return self._out
