"""Finds the shapes in an ONNX model, once its symbolic dimensions have values."""

import math
from typing import Any

import numpy
import onnx
from onnx import TensorProto, numpy_helper
from onnx.reference import ReferenceEvaluator

from .._lines import Shape
from ._model import MOST_FOLDED_ELEMENTS, Model, graphs_in

# What exporters compute shapes with. Inference follows only some of these, and not far.
_SHAPE_ARITHMETIC = set(
    "Add Cast Ceil Concat Constant ConstantOfShape Div Equal Floor Gather Identity Max Min Mod Mul "
    "Neg ReduceProd Reshape Shape Slice Squeeze Sub Transpose Unsqueeze Where".split()
)


class Graph:
    """What shape inference found. A question that it cannot answer raises ValueError."""

    def __init__(self, graph: onnx.GraphProto, weights_as_inputs: set[str]) -> None:
        self._types: dict[str, int] = {}
        self._shapes: dict[str, list[int | str]] = {}
        for value in (*graph.input, *graph.value_info, *graph.output):
            tensor = value.type.tensor_type
            self._types[value.name] = tensor.elem_type
            if tensor.HasField("shape"):
                self._shapes[value.name] = [
                    dim.dim_value if dim.HasField("dim_value") else dim.dim_param or "?"
                    for dim in tensor.shape.dim
                ]
        for weights in graph.initializer:
            self._types[weights.name] = weights.data_type
            self._shapes[weights.name] = list(weights.dims)
        self.constants = {weights.name for weights in graph.initializer} | weights_as_inputs
        for node in graph.node:
            inputs = set(filter(None, node.input))
            # A subgraph may read values that are not among its node's inputs.
            is_closed = not any(attribute.HasField("g") for attribute in node.attribute)
            is_derived = inputs and is_closed and inputs <= self.constants
            if is_derived or node.op_type in ("Constant", "Shape", "Size"):
                self.constants.update(node.output)

    def contradicts(self, other: "Graph") -> bool:
        def differ(ours: list[int | str], theirs: list[int | str]) -> bool:
            pairs = zip(ours, theirs, strict=False)
            return any(a != b for a, b in pairs if isinstance(a, int) and isinstance(b, int))

        return any(differ(dims, other._shapes.get(name, [])) for name, dims in self._shapes.items())

    def shape(self, name: str) -> Shape:
        dims = self._shapes.get(name, ["?"])
        known = tuple(dim for dim in dims if isinstance(dim, int))
        if len(known) < len(dims):
            raise ValueError(f"an input's shape is {'x'.join(map(str, dims))}")
        return known

    def dtype(self, name: str, allowed: dict[Any, str]) -> str:
        found = self._types.get(name, TensorProto.UNDEFINED)
        if found not in allowed:
            raise ValueError(f"its type is {TensorProto.DataType.Name(found)}")
        return allowed[found]


def _value_of(node: onnx.NodeProto, graph: Graph, known: dict[str, Any], opsets: Any) -> Any:
    """None unless it is small, and follows from shapes and small constants."""
    if node.domain or node.op_type not in _SHAPE_ARITHMETIC or node.output[0] in known:
        return None
    try:
        if math.prod(graph.shape(node.output[0])) > MOST_FOLDED_ELEMENTS:
            return None
        if node.op_type == "Shape":
            inputs = {node.input[0]: numpy.broadcast_to(0, graph.shape(node.input[0]))}
        else:
            inputs = {name: known[name] for name in node.input if name}
    except (ValueError, KeyError):
        return None
    outputs = [onnx.helper.make_empty_tensor_value_info(node.output[0])]
    alone = ReferenceEvaluator(onnx.helper.make_graph([node], "", [], outputs), opsets)
    return numpy.asarray(next(iter(alone.run(None, inputs))))


def _without_declared_shapes(model: onnx.ModelProto) -> onnx.ModelProto:
    bare = onnx.ModelProto()
    bare.CopyFrom(model)
    for graph in graphs_in(bare.graph):
        del graph.value_info[:]
        for output in graph.output:
            if output.type.HasField("tensor_type"):
                output.type.tensor_type.ClearField("shape")
    return bare


def _folded(model: onnx.ModelProto, weights: set[str]) -> Graph:
    """Infers shapes, and replaces nodes that compute shapes by constants, until none is left."""
    graph = model.graph
    for index in reversed(range(len(graph.node))):
        if graph.node[index].op_type == "Constant" and graph.node[index].output[0] in weights:
            del graph.node[index]
    known = {small.name: numpy_helper.to_array(small) for small in graph.initializer}
    opsets = {opset.domain: opset.version for opset in model.opset_import}
    while True:
        found = Graph(onnx.shape_inference.infer_shapes(model, data_prop=True).graph, weights)
        count = len(known)
        for node in graph.node:
            if (folded := _value_of(node, found, known, opsets)) is not None:
                known[name := node.output[0]] = folded
                value = numpy_helper.from_array(folded)
                node.CopyFrom(onnx.helper.make_node("Constant", [], [name], value=value))
        if len(known) == count:
            return found


def infer(model: Model, dims: dict[str, int]) -> Graph:
    """A file's own shapes help past operators that ONNX does not know, unless they are stale."""
    fixed = onnx.ModelProto()
    fixed.CopyFrom(model.proto)
    graph = fixed.graph
    declared_symbols = {
        dim.dim_param for value in graph.value_info for dim in value.type.tensor_type.shape.dim
    }
    for value in (*graph.input, *graph.value_info, *graph.output):
        for dim in value.type.tensor_type.shape.dim:
            if dim.dim_param in dims:
                dim.dim_value = dims[dim.dim_param]
    inferred = _folded(_without_declared_shapes(fixed), model.weights)
    opened_after_export = model.symbols and model.symbols.isdisjoint(declared_symbols)
    if opened_after_export or inferred.contradicts(Graph(graph, model.weights)):
        return inferred
    return _folded(fixed, model.weights)
