"""Many operations as one handle. docs/graphs.md defines the statements."""

import re
import threading
from typing import Any, NamedTuple

from . import _core
from ._arrays import Fresh
from ._call import Call
from ._lines import Shape, same_strides
from ._runtime import _current

GPU_ALIGNMENT = 16


def _stored_dtype(view: _core.View) -> str:
    return "uint8" if view.dtype == "bool" else view.dtype


class _Extent(NamedTuple):
    """An axis of an input, whose extent is `factor` times the run-time extent plus `offset`."""

    input: int
    axis: int
    factor: int
    offset: int


def _extent_in(statements: str) -> _Extent | None:
    shapes = re.findall(r"(?im)^\S+ = input\b.*?\bshape=(\S*)", statements)
    for index, shape in enumerate(shapes):
        for axis, extent in enumerate(re.split("[xX,]", shape.strip("\"'"))):
            if form := re.fullmatch(r"(?:(\d+)\*)?\?([+-]\d+)?", extent):
                return _Extent(index, axis, int(form[1] or 1), int(form[2] or 0))
    return None


class CompiledGraph:
    """From Graph.compile. It is immutable, and any thread may call it."""

    def __init__(self, handle: _core.CompiledGraph, extent: _Extent | None = None) -> None:
        self._handle = handle
        self._extent = extent
        self._inputs = handle.inputs
        self._outputs = handle.outputs
        self.target = handle.target
        self.workspace_size = handle.workspace_size

    def __call__(self, *inputs: Any) -> Any:
        """Takes the inputs in the order of their statements. Several outputs come as a tuple."""
        names = [row[0] for row in self._inputs]
        if not names:
            raise TypeError("inputs: the graph needs one, which decides the kind of its results")
        if len(inputs) != len(names):
            raise TypeError(f"inputs: expected {', '.join(names)}, got {len(inputs)}")
        call = Call(inputs[0], names[0], wait=True)
        if call.first.target != self.target and {call.first.target, self.target[:3]} != {"cpu"}:
            raise ValueError(f"{names[0]}: is on {call.first.target}, not {self.target}")
        views = [call.input(array, name) for array, name in zip(inputs, names, strict=True)]
        return self._sized_for(views)._run(call, views)

    def _sized_for(self, views: list[_core.View]) -> "CompiledGraph":
        if self._extent is None:
            return self
        index, axis, factor, offset = self._extent
        given = views[index].shape[axis : axis + 1]
        if given in ((), self._inputs[index][2][axis : axis + 1]):
            return self
        return CompiledGraph(self._handle.at((given[0] - offset) // factor))

    def _run(self, call: Call, views: list[_core.View]) -> Any:
        inputs = [_fitted(call, view, *row) for view, row in zip(views, self._inputs, strict=True)]
        outputs = [
            Fresh(call.like, call.first, shape, strides, dtype)
            for _, dtype, shape, strides in self._outputs
        ]
        workspace = Fresh(call.like, call.first, (max(self.workspace_size, 1),), (1,), "uint8")
        self._handle.run(
            [view.address for view in inputs],
            [output.view.address for output in outputs],
            workspace.view.address,
            call.first.stream,
        )
        results = tuple(output.result() for output in outputs)
        return results if len(results) > 1 else results[0]


def _fitted(
    call: Call, view: _core.View, name: str, dtype: str, shape: Shape, strides: Shape
) -> _core.View:
    """The view, or a copy of it that lies as the input's statement says."""
    if _stored_dtype(view) != dtype:
        raise TypeError(f"{name}: expected {dtype}, got {view.dtype}")
    if view.shape != shape:
        raise ValueError(f"{name}: expected shape {shape}, got {view.shape}")
    is_aligned = view.target == "cpu" or view.address % GPU_ALIGNMENT == 0
    if is_aligned and same_strides(shape, view.strides, strides):
        return view
    if any(extent > 1 and stride == 0 for extent, stride in zip(shape, strides, strict=True)):
        raise ValueError(f"{name}: expected a broadcast with strides {strides}, got {view.strides}")
    return call.copy_with_strides(view, strides)


class Graph:
    """Statements such as "y = conv2d x=image w=filters pad=1", one on each line."""

    def __init__(self, statements: str = "") -> None:
        self._graph = _core.Graph()
        # compile() reads the graph without the GIL.
        self._lock = threading.Lock()
        self.add(statements)

    def add(self, statements: str) -> "Graph":
        with self._lock:
            self._graph.add(statements)
        return self

    def constant(self, name: str, values: Any) -> "Graph":
        """Copies an array from the CPU. It states the constant too, unless a statement has."""
        call = Call(values, name, wait=True)
        if call.first.target != "cpu":
            raise ValueError(f"{name}: is on {call.first.target}; pass a constant from the CPU")
        dtype = _stored_dtype(call.first)
        with self._lock:
            self._graph.constant(name, call.dense(call.first), _core.DTYPES.get(dtype, dtype))
        return self

    def text(self) -> str:
        """The statements, without the constants' values."""
        return self._graph.text()

    def kernels(self, target: str = "cpu", *, fuse: bool = True) -> list[tuple[str, str]]:
        """For each kernel in order, the nodes that it computes and its problem line."""
        return self._graph.kernels(target, fuse)

    def compile(self, target: str = "cpu", *, fuse: bool = True) -> CompiledGraph:
        with self._lock:
            handle = self._graph.compile(_current(), target, fuse)
            return CompiledGraph(handle, _extent_in(self.text()))
