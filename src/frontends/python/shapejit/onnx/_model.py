"""Loads an ONNX model without its weights, and with a name for each open extent of its inputs."""

import math
import sys
from collections.abc import Iterator
from pathlib import Path

import onnx
import onnx.inliner
from onnx import external_data_helper

# Larger tensors are weights, and smaller ones may be shapes.
MOST_FOLDED_ELEMENTS = 64


def graphs_in(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """Itself and its subgraphs."""
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs_in(attribute.g)


def _has_value(tensor: onnx.TensorProto, folder: Path) -> bool:
    """Reads a small tensor's external data."""
    if math.prod(tensor.dims) > MOST_FOLDED_ELEMENTS:
        return False
    if external_data_helper.uses_external_data(tensor):
        try:
            external_data_helper.load_external_data_for_tensor(tensor, str(folder))
        except (OSError, ValueError, onnx.checker.ValidationError) as error:
            print(f"shapejit.onnx: cannot read external data: {error}", file=sys.stderr)
            return False
        tensor.data_location = onnx.TensorProto.DEFAULT
    return True


def _make_weights_inputs(graph: onnx.GraphProto, folder: Path) -> set[str]:
    """Each round of shape inference copies the model. Returns the new inputs' names."""
    weights = {t.name: t for t in graph.initializer if not _has_value(t, folder)}
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute and node.attribute[0].name == "value":
            if not _has_value(node.attribute[0].t, folder):
                weights[node.output[0]] = node.attribute[0].t
    inputs = {given.name for given in graph.input}
    for name, tensor in weights.items():
        if name not in inputs:
            described = (name, tensor.data_type, tensor.dims)
            graph.input.append(onnx.helper.make_tensor_value_info(*described))
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name in weights:
            del graph.initializer[index]
    return set(weights)


class Model:
    """Raises OSError or protobuf's DecodeError."""

    def __init__(self, path: Path) -> None:
        self.proto = onnx.inliner.inline_local_functions(
            onnx.load(path, "protobuf", load_external_data=False)
        )
        graph = self.proto.graph
        self.weights = _make_weights_inputs(graph, path.parent)
        # Some exporters write -1 for an extent that is open.
        for part in graphs_in(graph):
            for value in (*part.input, *part.value_info, *part.output):
                for dim in value.type.tensor_type.shape.dim:
                    if dim.dim_value < 0:
                        dim.Clear()
        self.symbols: set[str] = set()
        for given in graph.input:
            for axis, dim in enumerate(given.type.tensor_type.shape.dim):
                if not dim.HasField("dim_value"):
                    dim.dim_param = dim.dim_param or f"{given.name}:{axis}"
                    self.symbols.add(dim.dim_param)
