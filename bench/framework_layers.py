"""An operation that lies between a network's products, as PyTorch states it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from framework_cases import DTYPES, Shape, numbers

FUNCTIONS = {name: getattr(functional, name) for name in ("gelu", "relu", "silu", "sigmoid")}


def pool(fields: dict[str, str], x: Tensor) -> Tensor:
    kernel = numbers(fields["kernel"])[0]
    window = (kernel, int(fields.get("stride", kernel)), int(fields.get("pad", 0)))
    if fields.get("kind", "max") == "max":
        return functional.max_pool2d(x, *window)
    return functional.avg_pool2d(x, *window, count_include_pad="count_pad" in fields)


def normalize(fields: dict[str, str], x: Tensor) -> Tensor:
    if "groups" in fields:
        return functional.group_norm(x, int(fields["groups"]))
    if fields.get("kind") == "softmax":
        return x.softmax(int(fields.get("axes", -1)))
    return (functional.rms_norm if "kind" in fields else functional.layer_norm)(
        x, x.shape[-1:], eps=1e-5
    )


def reduce(fields: dict[str, str], x: Tensor) -> Tensor:
    function = {"sum": torch.sum, "mean": torch.mean, "max": torch.amax}[fields.get("kind", "sum")]
    return function(x, numbers(fields.get("axes", "-1")), keepdim=True)


def resize(fields: dict[str, str], x: Tensor) -> Tensor:
    return functional.interpolate(x, int(fields["size"]), mode=fields.get("mode", "nearest"))


def attend(fields: dict[str, str], *inputs: Tensor) -> Tensor:
    return functional.scaled_dot_product_attention(
        *inputs, is_causal="causal" in fields, enable_gqa="kv_heads" in fields
    )


OPERATIONS: dict[str, Callable[..., Tensor]] = {
    "elementwise": lambda _, x: x,
    "reduce": reduce,
    "normalize": normalize,
    "pool2d": pool,
    "resize2d": resize,
    "gather": lambda _, table, indices: functional.embedding(indices, table),
    "attention": attend,
}


@dataclass
class Layer:
    """It has only the fields that bench/workloads/ uses. `operands` is from shapejit-compare."""

    line: str
    operands: list[dict[str, Any]]

    def __post_init__(self) -> None:
        self.operation, *words = self.line.split()
        self.fields = dict(word.split("=", 1) for word in words)
        self.dtype = DTYPES[self.fields.get("dtype", "f32")]
        self.elements = sum(math.prod(moving_shape(operand)) for operand in self.operands)
        out = [operand["name"] for operand in self.operands].index("y")
        self.inputs, self.of_expression = self.operands[:out], self.operands[out + 1 :]

    def tensors(self, device: str) -> list[Tensor]:
        def draw(operand: dict[str, Any]) -> Tensor:
            shape = moving_shape(operand)
            if operand["name"] == "indices":
                return torch.randint(int(self.fields["rows"]), shape, device=device)
            view = torch.empty_strided(shape, operand["strides"], dtype=self.dtype, device=device)
            return view.uniform_(-1, 1)

        return [*map(draw, self.inputs + self.of_expression)]

    def in_torch(self) -> list[Callable[..., Tensor]]:
        names = ", ".join(["acc", *(operand["name"] for operand in self.of_expression)])
        epilogue = eval(f"lambda {names}: {self.fields.get('epilogue', 'acc')}", FUNCTIONS)
        operation, count = partial(OPERATIONS[self.operation], self.fields), len(self.inputs)

        def layer(*tensors: Tensor) -> Any:
            return epilogue(operation(*tensors[:count]), *tensors[count:])

        def on_backend(backend: SDPBackend, *tensors: Tensor) -> Any:
            with sdpa_kernel(
                [backend, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH], set_priority=True
            ):
                return layer(*tensors)

        if self.operation != "attention" or not torch.cuda.is_available():
            return [layer]
        return [
            partial(on_backend, backend)
            for backend in (SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION)
        ]


def moving_shape(operand: dict[str, Any]) -> Shape:
    return tuple(
        n if step else 1 for n, step in zip(operand["shape"], operand["strides"], strict=True)
    )
