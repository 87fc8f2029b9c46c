"""Convolutions, products and transposes, specialized at run time on exact shapes."""

from ._core import Kernel, Packed
from ._core import version as __version__
from ._errors import (
    CacheMiss,
    Error,
    InvalidArgument,
    InvalidProblem,
    TargetUnavailable,
    UnsupportedProblem,
)
from ._matmul import matmul
from ._operations import conv2d, local2d, transpose
from ._quantization import Quantization
from ._runtime import compile, configure, counters, tune

__all__ = [
    "CacheMiss",
    "Error",
    "InvalidArgument",
    "InvalidProblem",
    "Kernel",
    "Packed",
    "Quantization",
    "TargetUnavailable",
    "UnsupportedProblem",
    "__version__",
    "compile",
    "configure",
    "conv2d",
    "counters",
    "local2d",
    "matmul",
    "transpose",
    "tune",
]
