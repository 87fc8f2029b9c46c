"""Prints the manifest of an ONNX model's Conv, Gemm, MatMul and Transpose nodes."""

import argparse
import itertools
import math
import re
import sys
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto

from ._core import normalized_line
from ._lines import Shape, dense_strides, line_of
from ._onnx_model import Model
from ._onnx_shapes import Graph, infer
from ._products import Strided, as_matrices, gemm_of, product_shape

__all__: list[str] = []

_FLOATS = {
    TensorProto.DOUBLE: "f64",
    TensorProto.FLOAT: "f32",
    TensorProto.FLOAT16: "f16",
    TensorProto.BFLOAT16: "bf16",
}
_MOVED = _FLOATS | {
    TensorProto.INT8: "s8",
    TensorProto.UINT8: "u8",
    TensorProto.BOOL: "u8",
    TensorProto.INT16: "f16",
    TensorProto.INT32: "s32",
    TensorProto.INT64: "f64",
}


def _third_input(node: onnx.NodeProto) -> str:
    return node.input[2] if len(node.input) > 2 else ""


def _conv(graph: Graph, node: onnx.NodeProto, attributes: dict[str, Any]) -> tuple[str, int]:
    x, w = graph.shape(node.input[0]), graph.shape(node.input[1])
    rank = len(x) - 2
    if rank not in (1, 2):
        raise ValueError(f"it has {rank} spatial axes")
    unit = (1,) * (2 - rank)  # A signal is an image of one row.
    size, kernel = unit + x[2:], unit + w[2:]
    stride = (*unit, *attributes.get("strides", [1] * rank))
    dilation = (*unit, *attributes.get("dilations", [1] * rank))
    pads = attributes.get("pads", [0] * 2 * rank)
    pad = pads if rank == 2 else [0, pads[0], 0, pads[1]]
    if (auto := attributes.get("auto_pad")) in (b"SAME_UPPER", b"SAME_LOWER"):
        needed = [
            max((n - 1) // s * s + (r - 1) * d + 1 - n, 0)
            for n, r, s, d in zip(size, kernel, stride, dilation, strict=True)
        ]
        less, more = [n // 2 for n in needed], [n - n // 2 for n in needed]
        pad = less + more if auto == b"SAME_UPPER" else more + less
    line = line_of(
        "conv2d",
        x=x[:2] + size,
        k=w[0],
        kernel=kernel,
        stride=stride,
        dilation=dilation,
        pad=tuple(pad),
        groups=attributes.get("group"),
        dtype=graph.dtype(node.input[0], _FLOATS),
        bias=bool(_third_input(node)),
    )
    return line, 1


def _gemm(graph: Graph, node: onnx.NodeProto, attributes: dict[str, Any]) -> tuple[str, int]:
    ta, tb = bool(attributes.get("transA")), bool(attributes.get("transB"))
    m, k = graph.shape(node.input[0])[:: -1 if ta else 1]
    n = graph.shape(node.input[1])[0 if tb else 1]
    beta = attributes.get("beta", 1) if _third_input(node) else 0
    is_bias = beta == 1 and graph.shape(node.input[2]) in ((n,), (1, n))
    line = line_of(
        "gemm",
        m=m,
        n=n,
        k=k,
        ta=ta,
        tb=tb,
        alpha=attributes.get("alpha"),
        beta=None if is_bias else beta,
        prepack="b" if node.input[1] in graph.constants else None,
        dtype=graph.dtype(node.input[0], _FLOATS),
        bias=is_bias,
    )
    return line, 1


def _matmul(graph: Graph, node: onnx.NodeProto, _: dict[str, Any]) -> tuple[str, int]:
    def dense(shape: Shape) -> Strided:
        return Strided(shape, dense_strides(shape))

    a, b = as_matrices(*(dense(graph.shape(name)) for name in node.input))
    gemm = gemm_of(a, b, dense(product_shape(a.shape, b.shape)))
    prepack = "b" if node.input[1] in graph.constants and len(b.shape) == 2 else None
    line = line_of(
        "gemm", **gemm.fields, prepack=prepack, dtype=graph.dtype(node.input[0], _FLOATS)
    )
    return line, math.prod(loop.extent for loop in gemm.loops)


def _transpose(graph: Graph, node: onnx.NodeProto, attributes: dict[str, Any]) -> tuple[str, int]:
    if node.input[0] in graph.constants:
        raise ValueError("its input is made of shapes and constants, so it is done once")
    shape, dtype = graph.shape(node.input[0]), graph.dtype(node.input[0], _MOVED)
    perm = tuple(attributes.get("perm", reversed(range(len(shape)))))
    moved = [axis for axis in perm if shape[axis] > 1]
    if moved == sorted(moved) or 0 in shape:
        raise ValueError("it moves no data")
    return line_of("transpose", shape=shape, perm=perm, dtype=dtype), 1


# Each gives a node's line, and how many calls it takes.
_READERS: dict[str, Callable[[Graph, onnx.NodeProto, dict[str, Any]], tuple[str, int]]] = {
    "Conv": _conv,
    "Gemm": _gemm,
    "MatMul": _matmul,
    "Transpose": _transpose,
}


def _word(text: str) -> str:
    """A model's text, made safe for a manifest."""
    return re.sub(r"[^\w./-]", "_", text, flags=re.ASCII)[-200:]


def _manifest(model: onnx.ModelProto, graph: Graph) -> list[str]:
    names: dict[str, str] = {}
    counts: Counter[str] = Counter()
    others: Counter[str] = Counter()
    skipped = []
    for index, node in enumerate(model.graph.node):
        name = _word(node.name) or f"{_word(node.op_type)}_{index}"
        if node.domain not in ("", "ai.onnx") or node.op_type not in _READERS:
            others[_word(node.op_type)] += 1
            continue
        try:
            attributes = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
            line, calls = _READERS[node.op_type](graph, node, attributes)
            line = normalized_line(line)
        except (ValueError, IndexError, ZeroDivisionError) as cause:
            skipped.append(f"# skipped {name}: {' '.join(str(cause).split())}")
            continue
        names.setdefault(line, name)
        counts[line] += calls
    if others:
        skipped.append("# skipped " + ", ".join(f"{n} {op}" for op, n in sorted(others.items())))
    return [f"{line} name={names[line]} count={n}" for line, n in counts.items()] + skipped


def _dim(text: str) -> tuple[str, list[int]]:
    if not (match := re.fullmatch(r"(.+)=([1-9][0-9]{0,14}(?:,[1-9][0-9]{0,14})*)", text)):
        raise argparse.ArgumentTypeError(f"expected NAME=N or NAME=N,N,..., got {text!r}")
    return match[1], [int(value) for value in match[2].split(",")]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m shapejit.onnx", description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument(
        "--dim",
        type=_dim,
        action="append",
        default=[],
        metavar="NAME=N[,N...]",
        help="values for a symbolic dimension; every combination gets its lines",
    )
    arguments = parser.parse_args()
    try:
        model = Model(arguments.model)
    except (OSError, DecodeError) as error:
        parser.error(f"cannot read {arguments.model} as an ONNX model: {error}")
    if not model.proto.graph.node:
        parser.error(f"{arguments.model} holds no ONNX graph")
    symbols, dims = model.symbols, dict(arguments.dim)
    if unknown := dims.keys() - symbols:
        parser.error(f"the model has no dimension {min(unknown)!r}; it has {sorted(symbols)}")
    if unset := symbols - dims.keys():
        print(f"shapejit.onnx: no --dim for {sorted(unset)}", file=sys.stderr)
    for values in itertools.product(*dims.values()):
        chosen = dict(zip(dims, values, strict=True))
        if chosen:
            print("#", *(f"{_word(name)}={value}" for name, value in chosen.items()))
        try:
            graph = infer(model, chosen)
        except onnx.shape_inference.InferenceError as error:
            parser.error(f"cannot infer the shapes of {arguments.model}: {error}")
        print(*_manifest(model.proto, graph), sep="\n")


if __name__ == "__main__":
    main()
