"""Collects the statements of one graph, with blanks for what only a call can tell."""

import re
from collections.abc import Callable, Container, Sequence
from typing import Any, NamedTuple

import torch
from torch import fx

from .._nodes import (
    Extent,
    arguments_of,
    is_item,
    is_view,
    order_of,
    shape_of,
    symbols_in,
    tensor_of,
)
from .._quantizing import Part

DTYPES = {
    torch.float32: "f32",
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.bool: "u8",
    torch.int32: "s32",
    torch.int64: "s64",
    torch.float8_e4m3fn: "e4m3",
}

Translate = Callable[..., str]


class Translation(NamedTuple):
    # It gets a Writer, the node, and the operator's arguments; it returns the result's name.
    translate: Translate
    # Whether a region is worth its call for this operator alone.
    is_layer: bool


# By an operator, or by all of its overloads.
TRANSLATIONS: dict[Any, Translation] = {}


def translates(*operators: Any, is_layer: bool = False) -> Callable[[Translate], Translate]:
    def register(translate: Translate) -> Translate:
        TRANSLATIONS.update(dict.fromkeys(operators, Translation(translate, is_layer)))
        return translate

    return register


def translation_of(node: fx.Node) -> Translation | None:
    packet = getattr(node.target, "overloadpacket", None)
    return TRANSLATIONS.get(node.target) or TRANSLATIONS.get(packet)


def _stem_of(node: fx.Node, is_layer: bool) -> str:
    """Of its statements' names, for a report: the end of its module's name, or its operator's."""
    paths = [path for path, _ in node.meta.get("nn_module_stack", {}).values()] if is_layer else []
    words = re.findall("[a-zA-Z0-9]+", paths[-1].partition(".")[2]) if paths else []
    words = [word for word in words if word != "modules"]
    stem = "_".join(words)[-24:].lstrip("0123456789_")
    return stem or str(node.target.overloadpacket.__name__.strip("_")[:24])


class Unsupported(Exception):
    """Its text is the reason that a report gives."""


def require(condition: object, reason: str) -> None:
    if not condition:
        raise Unsupported(reason)


class Constant(NamedTuple):
    """A node that follows from the weights alone, or else a number of this type."""

    source: fx.Node | float
    dtype: torch.dtype
    part: Part | None = None  # Set if it stands for one part of the node's quantized form.


class Writer:
    """It translates the nodes `inside` when they are first named. Others are inputs or constants.

    In the statements {0} stands for the first of `extents`, {c0} for the name of the first of
    `constants`, and {conv_math} and {product_math} for PyTorch's settings.
    """

    def __init__(
        self,
        device: torch.device,
        inside: Container[fx.Node],
        known: Container[fx.Node],
        weight_bits: int | None = None,
    ) -> None:
        self.device = device
        self.weight_bits = weight_bits
        # Only a scaled product reads such values.
        self.fp8_factors: set[fx.Node] = set()
        self.statements: list[str] = []
        self.inputs: list[fx.Node] = []
        self.constants: dict[Constant, str] = {}
        self.extents: dict[Extent, str] = {}
        # A kernel cannot leave the size of its images to the call.
        self.fixed_symbols: set[Any] = set()
        self._inside = inside
        self._known = known
        self._names: dict[fx.Node, str] = {}
        self._stem = "value"

    def add(self, operation: str, **fields: Any) -> str:
        words = [f"{key}={self._text(value)}" for key, value in fields.items() if value is not None]
        name = f"{self._stem}_{len(self.statements)}"
        self.statements.append(f"{name} = {operation} {' '.join(words)}")
        return name

    def _text(self, value: Any) -> str:
        if isinstance(value, fx.Node):
            return self.name(value)
        if isinstance(value, Sequence) and not isinstance(value, str):
            return ",".join(map(self._text, value))
        if symbols_in([value]):
            return self.extents.setdefault(value, f"{{{len(self.extents)}}}")
        return str(int(value) if isinstance(value, bool) else value)

    def name(self, node: fx.Node) -> str:
        if node not in self._names:
            self._names[node] = (
                self._translated(node)
                if node in self._inside
                else self.constant(Constant(node, self.dtype_of(node)), shape_of(node))
                if node in self._known
                else self.input(node)
            )
        return self._names[node]

    def _translated(self, node: fx.Node) -> str:
        if is_item(node) and not is_view(node):
            return self.name(node.args[0])
        source = node.args[0] if is_item(node) else node
        translation = translation_of(source)
        if translation is None:
            raise Unsupported("shapejit has no such operation")
        self.dtype_of(node)
        outer, self._stem = self._stem, _stem_of(source, translation.is_layer)
        name = translation.translate(self, node, *arguments_of(source).values())
        self._stem = outer
        return name

    def is_inside(self, node: fx.Node, *operators: Any) -> bool:
        """Whether it is one of these, and a translation may read its arguments in its place."""
        return node in self._inside and node.target in operators

    def is_known(self, node: fx.Node) -> bool:
        return node in self._known

    def dtype_of(self, node: fx.Node) -> torch.dtype:
        """Refuses a value that a graph on this device cannot have."""
        tensor = tensor_of(node)
        require(tensor is not None, "it takes a number that changes between calls")
        require(tensor.layout == torch.strided and not tensor.is_neg(), "a tensor is not plain")
        require(tensor.device == self.device or node in self._known, "it mixes devices")
        require(
            tensor.dtype in DTYPES
            and (tensor.dtype != torch.float8_e4m3fn or node in self.fp8_factors),
            f"it has no kernel for {tensor.dtype} on {self.device.type}",
        )
        require(0 not in shape_of(node), "a tensor is empty")
        return tensor.dtype

    def float_type_of(self, node: fx.Node) -> torch.dtype:
        dtype = self.dtype_of(node)
        require(dtype.is_floating_point, f"it has no kernel for {dtype}")
        return dtype

    def input(self, node: fx.Node) -> str:
        """An input is dense, with its axes in the order that they have in memory."""
        dtype, shape, order = DTYPES[self.dtype_of(node)], shape_of(node), order_of(node)
        self.inputs.append(node)
        dense = self.add("input", shape=[shape[axis] for axis in order], dtype=dtype)
        return self.permute(dense, sorted(range(len(order)), key=order.__getitem__))

    def output(self, node: fx.Node) -> None:
        self.statements.append(f"output {self.permute(self.name(node), order_of(node))}")

    def constant(self, constant: Constant, shape: Sequence[Extent]) -> str:
        if constant not in self.constants:
            name = self.constants[constant] = f"{{c{len(self.constants)}}}"
            dtype = "u8" if constant.dtype == torch.uint8 else DTYPES[constant.dtype]
            fields = f"shape={self._text(shape)} dtype={dtype}"
            self.statements.append(f"{name} = constant {fields}")
        return self.constants[constant]

    def filled(self, shape: Sequence[Extent], number: float, dtype: torch.dtype) -> str:
        return self.add("expand", x=self.constant(Constant(number, dtype), ()), shape=shape)

    def permute(self, x: Any, axes: Sequence[int]) -> str:
        is_in_order = list(axes) == sorted(axes)
        return self._text(x) if is_in_order else self.add("permute", x=x, perm=axes)

    def reshape(self, x: Any, shape: Sequence[Extent]) -> str:
        return self.add("reshape", x=x, shape=shape)

    def compute(self, expression: str, out_dtype: torch.dtype | None = None) -> str:
        return self.add("elementwise", epilogue=f'"{expression}"', out_dtype=DTYPES.get(out_dtype))

    def cast(self, node: fx.Node, dtype: torch.dtype) -> str:
        name = self.name(node)
        return name if self.dtype_of(node) == dtype else self.compute(name, dtype)

    def math(self, node: fx.Node, setting: str) -> str | None:
        may_round = self.device.type == "cuda" and self.dtype_of(node) == torch.float32
        return f"{{{setting}}}" if may_round else None
