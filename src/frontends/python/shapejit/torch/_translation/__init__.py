"""From ATen's operators to the statements of a Graph, which does all the fusing."""

from . import layers, pointwise, products, views
from .writer import Constant, Unsupported, Writer

__all__ = [
    "Constant",
    "Unsupported",
    "Writer",
    "layers",
    "pointwise",
    "products",
    "views",
]
