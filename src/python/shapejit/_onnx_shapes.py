"""Finds the shapes in an ONNX model, once its symbolic dimensions have values."""

import math
from typing import Any

import numpy
import onnx
from onnx import TensorProto, numpy_helper
from onnx.reference import ReferenceEvaluator

from ._lines import Shape

# What exporters compute shapes with. Inference follows only some of these, and not far.
_SHAPE_ARITHMETIC = set(
    "Add Cast Ceil Concat Constant ConstantOfShape Div Equal Floor Gather Identity Max Min Mod Mul "
    "Neg ReduceProd Reshape Shape Slice Squeeze Sub Unsqueeze Where".split()
)
_MOST_FOLDED_ELEMENTS = 64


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
            if node.op_type == "Constant" or node.input and self.constants.issuperset(node.input):
                self.constants.update(node.output)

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
        if math.prod(graph.shape(node.output[0])) > _MOST_FOLDED_ELEMENTS:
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


def infer(model: onnx.ModelProto, dims: dict[str, int]) -> Graph:
    fixed = onnx.ModelProto()
    fixed.CopyFrom(model)
    graph = fixed.graph
    for value in (*graph.input, *graph.value_info, *graph.output):
        for dim in value.type.tensor_type.shape.dim:
            if dim.dim_param in dims:
                dim.dim_value = dims[dim.dim_param]
    # Each round of inference copies the model, so its weights become inputs.
    known, large = {}, set()
    for index, weights in reversed(list(enumerate(graph.initializer))):
        if math.prod(weights.dims) <= _MOST_FOLDED_ELEMENTS and not weights.external_data:
            known[weights.name] = numpy_helper.to_array(weights)
            continue
        large.add(weights.name)
        if all(given.name != weights.name for given in graph.input):
            described = (weights.name, weights.data_type, weights.dims)
            graph.input.append(onnx.helper.make_tensor_value_info(*described))
        del graph.initializer[index]
    opsets = {opset.domain: opset.version for opset in model.opset_import}
    while True:
        found = Graph(onnx.shape_inference.infer_shapes(fixed, data_prop=True).graph, large)
        count = len(known)
        for node in graph.node:
            if (folded := _value_of(node, found, known, opsets)) is not None:
                known[name := node.output[0]] = folded
                value = numpy_helper.from_array(folded)
                node.CopyFrom(onnx.helper.make_node("Constant", [], [name], value=value))
        if len(known) == count:
            return found
