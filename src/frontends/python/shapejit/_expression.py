"""The expression of a one-shot call, and its operands."""

import functools
import numbers
import re
from collections.abc import Mapping, Sequence
from typing import Any

from ._arrays import scalar_like
from ._call import Call
from ._core import DTYPES, View, with_epilogue
from ._lines import Shape, broadcast_strides

_OPERAND_TYPES = {
    name: short for name, short in DTYPES.items() if short not in ("s32", "s64", "e4m3")
}
_OPERAND_TYPES["bool"] = "u8"


@functools.lru_cache(maxsize=4096)
def _line_with(line: str, text: str, operands: tuple[tuple[str, Shape, str], ...]) -> str:
    declared = (
        f"{name}:{'x'.join(map(str, steps)) or 'scalar'}:{dtype}" for name, steps, dtype in operands
    )
    return with_epilogue(line, text, ",".join(declared))


class Expression:
    """`views` has the operands, each broadcast to the shape of the result."""

    def __init__(self, call: Call, text: Any, operands: Any, shape: Shape, out: Any) -> None:
        self._text = text or ""
        self.views: dict[str, View] = {}
        if text is None and operands is None:
            return
        if not isinstance(text, str | None):
            raise TypeError(f"epilogue: expected a string such as 'relu(acc)', got {text!r}")
        if not isinstance(operands, Mapping | None):
            raise TypeError(f"operands: expected a dict, got a {type(operands).__name__}")
        for name, operand in (operands or {}).items():
            if not (isinstance(name, str) and name.isidentifier()):
                raise ValueError(f"operands: {name!r} is not a name")
            view = _view_of(call, name, operand, operand is out)
            steps = broadcast_strides(name, view.shape, view.strides, shape)
            self.views[name] = view.restrided(shape, steps)

    def apply_first(self, symbol: str, name: str, view: View) -> None:
        """Makes acc stand for `acc symbol name`."""
        if name in map(str.lower, self.views):
            raise ValueError(f"operands: {name} is the name of an argument; choose another")
        _check_type(name, view)
        self._text = re.sub(r"(?i)\bacc\b", f"(acc {symbol} {name})", self._text or "acc")
        self.views[name] = view

    def added_to(self, line: str, strides: Sequence[Shape] | None = None) -> str:
        """`strides` are the operands', if the kernel does not take `views` as they are."""
        if not self._text and not self.views:
            return line
        strides = strides or [view.strides for view in self.views.values()]
        types = (_OPERAND_TYPES[view.dtype] for view in self.views.values())
        return _line_with(line, self._text, tuple(zip(self.views, strides, types, strict=True)))


def _view_of(call: Call, name: str, operand: Any, is_out: bool) -> View:
    if isinstance(operand, numbers.Real):
        # As data, so that another value needs no other kernel.
        dtype = "float64" if call.first.dtype == "float64" else "float32"
        operand = scalar_like(call.like, float(operand), dtype)
    view = call.view(operand, name, None) if is_out else call.input(operand, name)
    _check_type(name, view)
    return view


def _check_type(name: str, view: View) -> None:
    if view.dtype not in _OPERAND_TYPES:
        raise TypeError(f"{name}: expected floats, 8-bit integers or bools, got {view.dtype}")
