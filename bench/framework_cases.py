"""A transpose, a locally connected layer or one of its gradients, as PyTorch and JAX state it."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch

if TYPE_CHECKING:
    from jax import Array

Shape = tuple[int, ...]
DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16, "u8": torch.uint8}


def numbers(text: str) -> Shape:
    return tuple(map(int, text.replace(",", "x").split("x")))


@dataclass
class Transpose:
    dtype: torch.dtype
    shape: Shape
    perm: Shape

    @property
    def inputs(self) -> list[Shape]:
        return [self.shape]

    @property
    def elements(self) -> int:
        return 2 * math.prod(self.shape)

    def in_torch(self) -> list[Callable[..., torch.Tensor]]:
        return [lambda x: x.permute(self.perm).clone(memory_format=torch.contiguous_format)]

    def in_jax(self, x: Array) -> Array:
        return x.transpose(self.perm)


@dataclass
class Local:
    """With a square kernel, stride and pad. A gradient is that of input number `derived`."""

    dtype: torch.dtype
    x: Shape
    filters: int
    side: int
    stride: int
    pad: int
    groups: int
    derived: int | None

    @property
    def grid(self) -> Shape:
        return tuple((n + 2 * self.pad - self.side) // self.stride + 1 for n in self.x[2:])

    @property
    def depth(self) -> int:
        return self.x[1] // self.groups * self.side**2

    @property
    def inputs(self) -> list[Shape]:
        return [self.x, (self.groups, *self.grid, self.depth, self.filters // self.groups)]

    @property
    def outputs(self) -> int:
        return self.x[0] * self.filters * math.prod(self.grid)

    @property
    def elements(self) -> int:
        return sum(map(math.prod, self.inputs)) + self.outputs

    def in_torch(self) -> list[Callable[..., torch.Tensor]]:
        def multiply(windows: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
            y = torch.bmm(windows.reshape(-1, self.x[0], self.depth), w.flatten(0, 2))
            y = y.view(self.groups, *self.grid, self.x[0], -1).permute(3, 0, 4, 1, 2)
            return y.contiguous().flatten(1, 2)

        def by_im2col(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
            windows = torch.nn.functional.unfold(x, self.side, padding=self.pad, stride=self.stride)
            return multiply(windows.unflatten(1, (self.groups, -1)).permute(1, 3, 0, 2), w)

        def by_views(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
            x = torch.nn.functional.pad(x, [self.pad] * 4) if self.pad else x
            windows = x.unfold(2, self.side, self.stride).unfold(3, self.side, self.stride)
            return multiply(windows.unflatten(1, (self.groups, -1)).permute(1, 3, 4, 0, 2, 5, 6), w)

        return [by_im2col, by_views]

    def in_jax(self, x: Array, w: Array) -> Array:
        import jax

        def one_group(images: Array, filters: Array) -> Array:
            return jax.lax.conv_general_dilated_local(
                images,
                filters,
                [self.stride] * 2,
                [(self.pad, self.pad)] * 2,
                [self.side] * 2,
                dimension_numbers=("NCHW", "HWIO", "NCHW"),
                precision="highest",
            )

        if self.groups == 1:
            return one_group(x, w[0])
        y = jax.vmap(one_group, (1, 0), 1)(x.reshape(self.x[0], self.groups, -1, *self.x[2:]), w)
        return y.reshape(self.x[0], -1, *self.grid)


def parse(line: str) -> Transpose | Local:
    operation, *words = line.split()
    fields = dict(word.split("=") for word in words)
    dtype = DTYPES[fields.pop("dtype", "f32")]
    case: Transpose | Local
    if operation == "transpose":
        case = Transpose(dtype, numbers(fields.pop("shape")), numbers(fields.pop("perm")))
    else:
        case = Local(
            dtype,
            numbers(fields.pop("x")),
            int(fields.pop("k")),
            numbers(fields.pop("kernel"))[0],
            int(fields.pop("stride", 1)),
            int(fields.pop("pad", 0)),
            int(fields.pop("groups", 1)),
            {"local2d": None, "local2d_backward_data": 0, "local2d_backward_weights": 1}[operation],
        )
    if fields:
        raise ValueError(f"the frameworks are not given {', '.join(fields)}: {line}")
    return case
