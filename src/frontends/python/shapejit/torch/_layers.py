"""The modules that stand in for Conv2d and Linear, with a kernel for each shape that they meet."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from .._core import DTYPES, Kernel, Packed, View
from .._lines import Shape, channels_last_strides, dense_strides, integers, line_of
from .._matmul import matmul
from .._operations import conv2d, output_size
from .._runtime import compile
from .._tracing import is_traced, may_be_watched, refuse_tangents

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": functional.relu,
    "relu6": functional.relu6,
    "sigmoid": torch.sigmoid,
    "hswish": functional.hardswish,
    "silu": functional.silu,
    "gelu": functional.gelu,
}

_MOST_SHAPES = 256


class _Bound(NamedTuple):
    kernel: Kernel
    packed: Packed
    shape: Shape
    strides: Shape


def _with_strides(tensor: Tensor, strides: Shape) -> Tensor:
    """The tensor itself if it has these strides and the alignment that CUDA kernels assume."""
    if tensor.stride() == strides and tensor.data_ptr() % 16 == 0:
        return tensor
    return tensor.new_empty_strided(tensor.shape, strides).copy_(tensor)


def _finish(y: Tensor, residual: Any, act: str | None) -> Tensor:
    """The epilogue, in PyTorch."""
    y = y if residual is None else y + residual
    return ACTIVATIONS[act](y) if act else y


class Layer(nn.Module):
    """act(layer(x) + residual), for inference."""

    weight: Tensor
    bias: Tensor | None
    math: str | None = None

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.act: str | None = None
        self.register_buffer("weight", layer.weight.detach())
        self.register_buffer("bias", None if layer.bias is None else layer.bias.detach().clone())
        self._bound: dict[Any, _Bound] = {}

    def fold(self, norm: nn.Module) -> None:
        scale = (norm.running_var.double() + norm.eps).rsqrt()
        scale = scale * norm.weight if norm.affine else scale
        shift = ((0 if self.bias is None else self.bias) - norm.running_mean.double()) * scale
        self.bias = (shift + norm.bias if norm.affine else shift).to(self.weight.dtype)
        scale = scale.view(-1, *[1] * (self.weight.dim() - 1))
        self.weight = (self.weight * scale).to(self.weight.dtype)

    def _output_shape(self, x: Shape) -> Shape:
        raise NotImplementedError

    def _strides(self, shape: Shape) -> Shape:
        raise NotImplementedError

    def _line(self, x: Shape, **epilogue: Any) -> str:
        raise NotImplementedError

    def _one_shot(self, x: Tensor) -> Any:
        """The layer without its residual and activation, in a call that a tracer can see."""
        raise NotImplementedError

    def _flat(self, tensor: Tensor) -> Tensor:
        """As the kernel takes it."""
        return tensor

    def _bind(self, x: Shape, residual: bool, act: str | None, device: Any) -> _Bound:
        weights = View.of(self.weight.contiguous(), "weight")
        shape = self._output_shape(x)
        epilogue = {
            "bias": self.bias is not None,
            "residual": residual,
            "act": act,
            "math": self.math,
        }
        line = self._line(x, dtype=DTYPES.get(weights.dtype, weights.dtype), **epilogue)
        kernel = compile(line, weights.target)
        shared = (old.packed for old in list(self._bound.values()) if kernel.accepts(old.packed))
        bound = _Bound(
            kernel, next(shared, None) or kernel.pack(weights), shape, self._strides(shape)
        )
        if len(self._bound) >= _MOST_SHAPES and weights.target == "cpu":
            self._bound = {}  # On a GPU, queued work and captured graphs need their packs.
        self._bound[x, residual, act, device] = bound
        return bound

    def _run(self, x: Tensor, residual: Tensor | None, act: str | None) -> Tensor:
        if x.requires_grad and torch.is_grad_enabled():
            raise RuntimeError("an optimized model has no gradients; call it under torch.no_grad()")
        if may_be_watched():
            refuse_tangents("a model optimized by shapejit", (x, residual, self.weight, self.bias))
            if is_traced():
                return _finish(self._one_shot(x), residual, act)
        key = (tuple(x.shape), residual is not None, act, x.device)
        kernel, packed, shape, strides = self._bound.get(key) or self._bind(*key)
        y = x.new_empty_strided(shape, strides)
        x = self._flat(_with_strides(x, self._strides(key[0])))
        if residual is not None:
            residual = self._flat(_with_strides(residual, strides))
        kernel(x, packed, self._buffers["bias"], residual=residual, out=self._flat(y))
        return y

    def forward(self, input: Tensor, residual: Any = None) -> Tensor:
        is_autocast = torch.is_autocast_enabled(input.device.type)
        return self._layer(input.to(self.weight.dtype) if is_autocast else input, residual)

    def _layer(self, x: Tensor, residual: Any) -> Tensor:
        if residual is None or (
            isinstance(residual, Tensor)
            and not is_traced()
            and (residual.dtype, residual.device) == (x.dtype, x.device)
            and not (residual.requires_grad and torch.is_grad_enabled())
            and residual.shape == self._output_shape(tuple(x.shape))
        ):
            return self._run(x, residual, self.act)
        return _finish(self._run(x, None, None), residual, self.act)  # It broadcasts or promotes.

    # Whatever moves or copies the weights drops what was made of them.

    def _apply(self, *args: Any, **kwargs: Any) -> Any:
        before = self.weight
        super()._apply(*args, **kwargs)
        if self.weight is not before:
            self._bound = {}
        return self

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        before = (self.weight.dtype, self.weight.device)
        super()._load_from_state_dict(*args, **kwargs)
        if (self.weight.dtype, self.weight.device) != before:
            self._bound = {}
        # In place, since a captured CUDA graph goes on reading the same memory.
        for bound in {id(bound.packed): bound for bound in self._bound.values()}.values():
            bound.kernel.repack(bound.packed, self.weight.contiguous())

    def __getstate__(self) -> Any:
        return super().__getstate__() | {"_bound": {}}

    def extra_repr(self) -> str:
        return f"weight={tuple(self.weight.shape)}, act={self.act}"


class Conv2d(Layer):
    """Its result is channels-last, unless `contiguous`."""

    def __init__(self, conv: nn.Conv2d, contiguous: bool) -> None:
        super().__init__(conv)
        self.groups, self.kernel_size = conv.groups, tuple(conv.weight.shape[2:])
        self.out_channels, self.in_channels = len(conv.weight), conv.weight.shape[1] * conv.groups
        self.stride = integers("stride", conv.stride, 2)
        self.dilation = integers("dilation", conv.dilation, 2)
        self.padding, self.contiguous = conv.padding, contiguous
        if conv.padding == "same":
            total = [d * (r - 1) for d, r in zip(self.dilation, self.kernel_size, strict=True)]
            self._pad = (*(n // 2 for n in total), *(n - n // 2 for n in total))
        else:
            self._pad = integers("padding", 0 if conv.padding == "valid" else conv.padding, 2, 4)

    def _output_shape(self, x: Shape) -> Shape:
        if len(x) != 4 or x[1] != self.in_channels:
            raise ValueError(f"expected Nx{self.in_channels}xHxW, got shape {x}")
        size = output_size(x[2:], self.kernel_size, self.stride, self.dilation, self._pad)
        return (x[0], self.out_channels, *size)

    def _strides(self, shape: Shape) -> Shape:
        return channels_last_strides(shape)

    def _line(self, x: Shape, **epilogue: Any) -> str:
        window = {"kernel": self.kernel_size, "stride": self.stride, "dilation": self.dilation}
        layer = {"k": self.out_channels, "pad": self._pad, "groups": self.groups, **window}
        return line_of("conv2d", x=x, layout="nhwc", **layer, **epilogue)

    def _one_shot(self, x: Tensor) -> Any:
        window: dict[str, Any] = {
            "stride": self.stride,
            "dilation": self.dilation,
            "padding": self._pad,
        }
        x = x.contiguous(memory_format=torch.channels_last)
        return conv2d(x, self.weight, self.bias, groups=self.groups, math=self.math, **window)

    def _layer(self, x: Tensor, residual: Any) -> Tensor:
        if x.dim() == 3:
            return _finish(self._run(x[None], None, None)[0].contiguous(), residual, self.act)
        y = super()._layer(x, residual)
        return y.contiguous() if self.contiguous else y


class Linear(Layer):
    def __init__(self, linear: nn.Linear) -> None:
        super().__init__(linear)
        self.out_features, self.in_features = linear.weight.shape

    def _output_shape(self, x: Shape) -> Shape:
        if x[-1:] != (self.in_features,):
            raise ValueError(f"expected {self.in_features} features, got shape {x}")
        return (*x[:-1], self.out_features)

    def _strides(self, shape: Shape) -> Shape:
        return dense_strides(shape)

    def _line(self, x: Shape, **epilogue: Any) -> str:
        sizes = {"m": math.prod(x[:-1]), "n": self.out_features, "k": self.in_features}
        return line_of("gemm", **sizes, tb=1, prepack="b", **epilogue)

    def _one_shot(self, x: Tensor) -> Any:
        return matmul(x, self.weight.t(), self.bias, math=self.math)

    def _flat(self, tensor: Tensor) -> Tensor:
        return tensor.view(math.prod(tensor.shape[:-1]), tensor.shape[-1])


class LinearWithNorm(Linear):
    """BatchNorm1d normalizes axis 1, which has the features only in a matrix."""

    def __init__(self, linear: nn.Linear, norm: nn.BatchNorm1d) -> None:
        super().__init__(linear)
        self.unfolded = nn.Sequential(Linear(linear), norm)
        self.fold(norm)

    def _layer(self, x: Tensor, residual: Any) -> Tensor:
        if x.dim() == 2:
            return super()._layer(x, residual)
        return _finish(self.unfolded(x), residual, self.act)
