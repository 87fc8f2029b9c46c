"""shapejit for PyTorch: a trainable locally connected layer, and fast inference of a model."""

from ._local import LocallyConnected2d
from ._optimize import optimize

__all__ = ["LocallyConnected2d", "optimize"]
