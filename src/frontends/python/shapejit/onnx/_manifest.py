"""The manifest of an ONNX model's Conv, ConvTranspose, Gemm, MatMul and Transpose nodes."""

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import onnx
from onnx import TensorProto

from .._core import normalized_line
from .._lines import Shape, dense_strides, line_of
from .._products import Strided, as_matrices, gemm_of, product_shape
from .._windows import Window
from ._shapes import Graph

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


def _split(totals: Sequence[int], has_more_after: bool) -> tuple[int, ...]:
    """The pads before each axis, and then those after."""
    less, more = [n // 2 for n in totals], [n - n // 2 for n in totals]
    return tuple(less + more if has_more_after else more + less)


def window_of(operator: str, x: Shape, w: Shape, attributes: dict[str, Any]) -> Window:
    """Of a Conv or a ConvTranspose, with the pads that `auto_pad` or `output_shape` imply."""
    window = Window.of(
        w[2:],
        attributes.get("strides", 1),
        attributes.get("pads", 0),
        attributes.get("dilations", 1),
        attributes.get("output_padding", 0) if operator == "ConvTranspose" else None,
    )
    auto, size = attributes.get("auto_pad"), x[2:]
    if auto not in (b"SAME_UPPER", b"SAME_LOWER") and "output_shape" not in attributes:
        return window
    axes = list(zip(size, window.kernel, window.stride, window.dilation, strict=True))
    if window.output_pad is None:
        needed = [max((n - 1) // s * s + (r - 1) * d + 1 - n, 0) for n, r, s, d in axes]
        return window._replace(pad=_split(needed, auto == b"SAME_UPPER"))
    wanted = attributes.get("output_shape", [n * s for n, _, s, _ in axes])[-len(size) :]
    unpadded = window._replace(pad=(0,) * 2 * len(size)).output_size(size)
    spare = [whole - n for whole, n in zip(unpadded, wanted, strict=True)]
    return window._replace(
        pad=_split([max(n, 0) for n in spare], auto == b"SAME_UPPER"),
        output_pad=tuple(own + max(-n, 0) for own, n in zip(window.output_pad, spare, strict=True)),
    )


def _conv(graph: Graph, node: onnx.NodeProto, attributes: dict[str, Any]) -> tuple[str, int]:
    x, w = graph.shape(node.input[0]), graph.shape(node.input[1])
    rank, groups = len(x) - 2, attributes.get("group", 1)
    if rank not in (1, 2, 3):
        raise ValueError(f"it has {rank} spatial axes")
    is_transposed = node.op_type == "ConvTranspose"
    window = window_of(node.op_type, x, w, attributes)
    # Programs rely on a signal's being an image of one row here.
    if rank == 1 and not is_transposed:
        kernel, stride, dilation, (before, after), _ = window
        window = Window((1, *kernel), (1, *stride), (1, *dilation), (0, before, 0, after))
        rank, x = 2, (*x[:2], 1, x[2])
    line = line_of(
        f"conv_transpose{rank}d" if is_transposed else f"conv{rank}d",
        x=x,
        k=w[1] * groups if is_transposed else w[0],
        **window.fields(),
        groups=groups,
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
    "ConvTranspose": _conv,
    "Gemm": _gemm,
    "MatMul": _matmul,
    "Transpose": _transpose,
}


def word(text: str) -> str:
    """A model's text, made safe for a manifest."""
    return re.sub(r"[^\w./-]", "_", text, flags=re.ASCII)[-200:]


def manifest(model: onnx.ModelProto, graph: Graph) -> list[str]:
    names: dict[str, str] = {}
    counts: Counter[str] = Counter()
    others: Counter[str] = Counter()
    skipped = []
    for index, node in enumerate(model.graph.node):
        name = word(node.name) or f"{word(node.op_type)}_{index}"
        if node.domain not in ("", "ai.onnx") or node.op_type not in _READERS:
            others[word(node.op_type)] += 1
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
