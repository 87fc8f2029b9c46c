import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from .._call import alignment
from .._core import View
from .._lines import Shape, integers, line_of
from .._operations import local2d
from .._runtime import compile
from .._windows import Window
from ._fakes import fake_local2d
from ._operators import define


def _forward(x: Tensor, w: Tensor, bias: Tensor | None, stride: Shape, padding: Shape) -> Any:
    untraced = local2d.__wrapped__  # type: ignore[attr-defined]
    bias = None if bias is None else bias.detach()
    return untraced(x.detach(), w.detach(), bias, stride=stride, padding=padding)


def _gradient(of: str, x: Tensor, w: Tensor, dy: Tensor, stride: Shape, padding: Shape) -> Any:
    """`of` is "data" or "weights". Both have f32 kernels only."""
    operands = (dy, w) if of == "data" else (x, dy)
    tensors = [operand.detach().float().contiguous() for operand in operands]
    views = [View.of(tensor, of) for tensor in tensors]
    layer = {"x": x.shape, "k": dy.shape[1], "kernel": w.shape[4:6], "groups": w.shape[0]}
    window = {"stride": tuple(stride), "pad": tuple(padding)}
    line = line_of(f"local2d_backward_{of}", **layer, **window, align=alignment(views))
    return compile(line, views[0].target)(*tensors).to(dy.dtype)


def _fake_gradient(of: str, x: Tensor, w: Tensor, dy: Tensor, *_: Shape) -> Any:
    return dy.new_empty(x.shape if of == "data" else w.shape)


class _Local2d(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, run: Any, x: Tensor, w: Tensor, bias: Any, *window: Shape) -> Any:
        ctx.save_for_backward(x, w)
        ctx.window = window
        return run(x, w, bias, *window)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, dy: Tensor) -> tuple[Any, ...]:
        def gradient(of: str) -> Any:
            operands = (*ctx.saved_tensors, dy)
            return torch.ops.shapejit.locally_connected_gradient(of, *operands, *ctx.window)

        _, wants_x, wants_w, wants_bias, *_ = ctx.needs_input_grad
        return (
            None,
            gradient("data") if wants_x else None,
            gradient("weights") if wants_w else None,
            dy.sum((0, 2, 3)) if wants_bias else None,
            None,
            None,
        )


_WINDOW = "int[] stride, int[] padding"
define(
    f"locally_connected(Tensor x, Tensor w, Tensor? bias, {_WINDOW}) -> Tensor",
    _forward,
    fake_local2d,
    _Local2d.apply,
)
define(
    f"locally_connected_gradient(str of, Tensor x, Tensor w, Tensor dy, {_WINDOW}) -> Tensor",
    _gradient,
    _fake_gradient,
)


class LocallyConnected2d(nn.Module):
    """Like nn.Conv2d, but with other filters at each position of images of `input_size`.

    `weight` is (groups, OH, OW, in_channels/groups, R, S, out_channels/groups), and `bias` has one
    value for each output channel.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        input_size: int | Sequence[int],
        kernel_size: int | Sequence[int],
        stride: int | Sequence[int] = 1,
        padding: int | Sequence[int] = 0,
        *,
        groups: int = 1,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ValueError(f"groups: {groups} must divide {in_channels} and {out_channels}")
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.input_size = integers("input_size", input_size, 2)
        self.kernel_size = integers("kernel_size", kernel_size, 2)
        self.stride = integers("stride", stride, 2)
        self.padding = integers("padding", padding, 2, 4)
        self.output_size = Window.of(self.kernel_size, stride, padding).output_size(self.input_size)
        filters = (in_channels // groups, *self.kernel_size, out_channels // groups)
        where = {"device": device, "dtype": dtype}
        self.weight = nn.Parameter(torch.empty(groups, *self.output_size, *filters, **where))
        self.bias = nn.Parameter(torch.empty(out_channels, **where)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draws from the distribution that nn.Conv2d does."""
        bound = math.prod(self.weight.shape[3:6]) ** -0.5
        for parameter in self.parameters():
            nn.init.uniform_(parameter, -bound, bound)

    def forward(self, x: Tensor) -> Any:
        if x.dim() == 3:
            return self.forward(x[None])[0]
        if not torch.jit.is_tracing() and x.shape[1:] != (self.in_channels, *self.input_size):
            size = "x".join(map(str, (self.in_channels, *self.input_size)))
            raise ValueError(f"x: expected Nx{size}, got shape {tuple(x.shape)}")
        if torch.is_autocast_enabled(x.device.type):
            x = x.to(self.weight.dtype)
        window = (self.stride, self.padding)
        return torch.ops.shapejit.locally_connected(x, self.weight, self.bias, *window)

    def extra_repr(self) -> str:
        names = ("input_size", "kernel_size", "stride", "padding", "groups")
        options = ", ".join(f"{name}={getattr(self, name)}" for name in names)
        return f"{self.in_channels}, {self.out_channels}, {options}"
