"""Convolutions, products and other network operations, specialized at run time on exact shapes."""

# First, as the module binds to OpenMP when it is loaded.
from . import _libraries as _libraries

# isort: split
from . import onnx as onnx
from ._attention import attention
from ._convolutions import (
    conv1d,
    conv2d,
    conv3d,
    conv_transpose1d,
    conv_transpose2d,
    conv_transpose3d,
)
from ._core import Kernel, Packed
from ._core import version as __version__
from ._einsum import einsum
from ._errors import (
    CacheMiss,
    Error,
    InvalidArgument,
    InvalidProblem,
    TargetUnavailable,
    UnsupportedProblem,
)
from ._graph import CompiledGraph, Graph
from ._linear import linear
from ._low_bits import LowBitWeights
from ._matmul import matmul
from ._operations import local2d, transpose
from ._quantization import Quantization
from ._runtime import compile, configure, counters, tune
from ._sampling import pool2d, resize2d
from ._tensors import elementwise, gather, group_norm, layer_norm, reduce, rms_norm, softmax

__all__ = [
    "CacheMiss",
    "CompiledGraph",
    "Error",
    "Graph",
    "InvalidArgument",
    "InvalidProblem",
    "Kernel",
    "LowBitWeights",
    "Packed",
    "Quantization",
    "TargetUnavailable",
    "UnsupportedProblem",
    "__version__",
    "attention",
    "compile",
    "configure",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "counters",
    "einsum",
    "elementwise",
    "gather",
    "group_norm",
    "layer_norm",
    "linear",
    "local2d",
    "matmul",
    "pool2d",
    "reduce",
    "resize2d",
    "rms_norm",
    "softmax",
    "transpose",
    "tune",
]
