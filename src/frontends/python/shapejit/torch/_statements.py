"""The text of a region's graph, for any values of its symbols."""

import re
from collections import defaultdict
from collections.abc import Collection, Container, Mapping, Sequence
from typing import Any

import sympy
from torch import fx

from .._core import Graph
from ._nodes import Extent, hint_of, is_view, order_of, symbols_in, tensor_of, value_of
from ._translation import Writer
from ._translation.writer import require

Values = Mapping[sympy.Symbol, int]

_RUN_TIME = sympy.Symbol("run_time", integer=True, positive=True)


def _linear_form(extent: Extent) -> str | None:
    """As a statement writes it, if it is a multiple of the run-time extent plus a number."""
    offset, rest = sympy.expand(extent).as_coeff_Add()
    factor, symbol = rest.as_coeff_Mul()
    if rest == 0:
        return str(offset)
    is_linear = symbol == _RUN_TIME and factor.is_Integer and factor > 0 and offset.is_Integer
    return f"{factor}*?{int(offset):+}" if is_linear else None


def _live(statements: Sequence[str]) -> list[str]:
    """A translation may have read past a node, whose extents then need not be linear."""
    read, live = {"output"}, []
    for statement in reversed(statements):
        name, operation, *fields = re.findall(r"\w+", statement)
        if name in read or operation in ("input", "constant"):
            read.update([operation, *fields])
            live.append(statement)
    return live[::-1]


def _without_empty_padding(text: str) -> str:
    """A padding that follows from a length may come to 0, and a graph has no empty values."""
    for name in re.findall(r"(?m)^(\w+) = expand \S+ shape=(?:\S*,)?0(?:,|$)", text):
        text = re.sub(rf"(?m)^{name} = .*\n|\b{name},|,{name}\b", "", text)
    return text


class Statements:
    def __init__(self, writer: Writer, symbols: Mapping[sympy.Symbol, fx.Node]) -> None:
        self._template = "\n".join(_live(writer.statements))
        self._extents = [
            extent if blank in self._template else sympy.Integer(1)
            for extent, blank in writer.extents.items()
        ]
        used = symbols_in(self._extents)
        self.hints = {symbol: hint_of(node) for symbol, node in symbols.items() if symbol in used}
        self.has_math = "_math}" in self._template
        # Dynamo gives each layer of a key-value cache its own symbol for the one length.
        groups = defaultdict(set)
        for symbol, hint in self.hints.items():
            groups[hint].add(symbol)
        # A length comes after its batch, and takes more values.
        suitable = (
            group
            for group in reversed(groups.values())
            if group.isdisjoint(writer.fixed_symbols) and self._forms(self.hints, group)
        )
        self._varying: set[sympy.Symbol] = next(suitable, set())

    def _forms(self, values: Values, varying: Collection[sympy.Symbol]) -> list[str] | None:
        known = {s: _RUN_TIME if s in varying else sympy.Integer(n) for s, n in values.items()}
        forms = [_linear_form(extent.xreplace(known)) for extent in self._extents]
        return None if None in forms else [form for form in forms if form]

    def split(self, values: Values) -> tuple[int | None, tuple[Any, ...]]:
        """The run-time extent, if these values have one, and all else that the text depends on."""
        extents = {values[symbol] for symbol in self._varying}
        extent = extents.pop() if len(extents) == 1 else None
        is_fixed = (extent is None or symbol not in self._varying for symbol in self.hints)
        return extent, tuple(
            values[symbol] if fixed else None
            for symbol, fixed in zip(self.hints, is_fixed, strict=True)
        )

    def text(self, values: Values, extent: int | None, names: Sequence[str], **maths: str) -> str:
        """`names` are those of the constants."""
        forms = None if extent is None else self._forms(values, self._varying)
        head = f"vary {extent}\n" if forms else ""
        numbers = forms or [str(value_of(own, dict(values))) for own in self._extents]
        constants = {f"c{index}": name for index, name in enumerate(names)}
        return head + _without_empty_padding(self._template.format(*numbers, **constants, **maths))


class _Inside:
    def __init__(self, node: fx.Node, known: Container[fx.Node], views: Container[fx.Node]) -> None:
        self._node, self._known, self._views = node, known, views

    def __contains__(self, node: object) -> bool:
        return node is self._node or (node in self._known and node in self._views)


def _is_dense(node: fx.Node) -> bool:
    tensor, count = tensor_of(node), 1
    for axis in reversed(order_of(node)):
        if hint_of(tensor.shape[axis]) > 1 and hint_of(tensor.stride(axis)) != count:
            return False
        count *= hint_of(tensor.shape[axis])
    return True


def check_alone(
    node: fx.Node, known: Container[fx.Node], views: Container[fx.Node], symbols: dict[Any, int]
) -> None:
    """Raises Unsupported or InvalidProblem unless a graph takes the node."""
    writer = Writer(tensor_of(node).device, _Inside(node, known, views), known)
    writer.name(node)
    require(is_view(node) or _is_dense(node), "its result has gaps")
    hints = (value_of(extent, symbols) for extent in writer.extents)
    names = {f"c{index}": f"c{index}" for index in range(len(writer.constants))}
    template = "\n".join(writer.statements)
    Graph().add(template.format(*hints, **names, conv_math="strict", product_math="strict"))
