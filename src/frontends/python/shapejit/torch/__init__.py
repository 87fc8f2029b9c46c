"""shapejit for PyTorch: a backend for torch.compile, and a trainable locally connected layer."""

from ._backend import backend
from ._local import LocallyConnected2d
from ._optimize import optimize
from ._report import Report, report

__all__ = ["LocallyConnected2d", "Report", "backend", "optimize", "report"]
