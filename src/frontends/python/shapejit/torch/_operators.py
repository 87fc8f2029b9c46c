"""The one-shot calls as PyTorch operators, which is how a traced graph holds them.

Each takes its tensors as one list, and all its arguments as JSON that refers to that list.
"""

import inspect
import json
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .._epilogue import name_of_dtype
from .._lines import channels_last_strides, integers
from .._matmul import matmul
from .._operations import conv2d, is_channels_last, local2d, output_size, transpose
from .._quantization import Quantization
from .._tracing import refuse_tangents

_library = torch.library.Library("shapejit", "DEF")


def _below_autograd(name: str, *arguments: Any) -> Any:
    with torch._C._AutoDispatchBelowAutograd():
        return getattr(torch.ops.shapejit, name).default(*arguments)


def define(
    signature: str,
    run: Callable[..., Any],
    fake: Callable[..., Any],
    differentiate: Callable[..., Any] | None = None,
) -> None:
    """Defines torch.ops.shapejit.NAME. `fake` makes its result without computing it.

    Its result has no autograd history, unless `differentiate(run_operator, *arguments)` gives one.
    """
    name = _library.define(signature)

    # The default for a custom operator would drop tangents in silence.
    def with_autograd(*arguments: Any) -> Any:
        tensors = [t for t in torch.utils._pytree.tree_leaves(arguments) if isinstance(t, Tensor)]
        refuse_tangents(f"shapejit.{name}", tensors)
        if torch._C._are_functorch_transforms_active() and any(t.requires_grad for t in tensors):
            raise NotImplementedError(f"shapejit.{name} has no gradient for torch.func")
        run_operator = partial(_below_autograd, name)
        return (
            differentiate(run_operator, *arguments) if differentiate else run_operator(*arguments)
        )

    _library.impl(name, with_autograd, "Autograd")
    _library.impl(name, run, "CompositeExplicitAutograd")
    torch.library.register_fake(f"shapejit::{name}", fake, lib=_library)


def _encoded(arguments: dict[str, Any]) -> tuple[list[Tensor], str]:
    tensors: list[Tensor] = []

    def plain(value: Any) -> Any:
        if isinstance(value, Tensor):
            tensors.append(value)
            return {"tensor": len(tensors) - 1}
        if isinstance(value, Quantization):
            return {"quantization": vars(value)}
        if getattr(value, "ndim", 0) == 0:  # A NumPy scalar, or a symbolic extent.
            return operator.index(value) if hasattr(value, "__index__") else float(value)
        raise TypeError(f"a traced call takes only tensors, got a {type(value).__name__}")

    if arguments.get("out_dtype") is not None:
        arguments = arguments | {"out_dtype": name_of_dtype(arguments["out_dtype"])}
    if arguments.get("operands"):  # As pairs, since an operand may be called tensor.
        arguments = arguments | {"operands": {"pairs": [*arguments["operands"].items()]}}
    return tensors, json.dumps(arguments, default=plain)


def _decoded(tensors: Sequence[Tensor], text: str) -> Any:
    def rich(value: dict[str, Any]) -> Any:
        if value.keys() == {"tensor"}:
            return tensors[value["tensor"]]
        if value.keys() == {"pairs"}:
            return dict(value["pairs"])
        return Quantization(**value["quantization"]) if value.keys() == {"quantization"} else value

    return json.loads(text, object_hook=rich)


def call_operator(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    arguments = inspect.signature(function).bind(*args, **kwargs).arguments
    out = arguments.pop("out", None)
    y = getattr(torch.ops.shapejit, function.__name__).default(*_encoded(arguments))
    if out is None:
        return y
    if (out.dtype, out.dim()) != (y.dtype, y.dim()):
        raise TypeError(f"out: expected {y.dim()} axes of {y.dtype}")
    out.detach().copy_(y)
    return out


def _dtype(like: Tensor, out_dtype: str | None) -> Any:
    return like.dtype if out_dtype is None else getattr(torch, out_dtype)


def _fake_matmul(a: Tensor, b: Tensor, out_dtype: str | None = None, **_: Any) -> Tensor:
    batch = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    shape = (*batch, *a.shape[-2:-1], *b.shape[1:][-1:])
    return a.new_empty(shape, dtype=_dtype(a, out_dtype))


def _fake_conv2d(
    x: Tensor,
    w: Tensor,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    out_dtype: str | None = None,
    **_: Any,
) -> Tensor:
    steps = integers("stride", stride, 2), integers("dilation", dilation, 2)
    # Its cache cannot hash symbolic extents.
    size = output_size.__wrapped__(
        x.shape[2:], w.shape[2:], *steps, integers("padding", padding, 2, 4)
    )
    shape, dtype = (x.shape[0], w.shape[0], *size), _dtype(x, out_dtype)
    if is_channels_last(x.shape, x.stride()):
        return x.new_empty_strided(shape, channels_last_strides(shape), dtype=dtype)
    return x.new_empty(shape, dtype=dtype)


def fake_local2d(x: Tensor, w: Tensor, *_: Any, **__: Any) -> Tensor:
    return x.new_empty(x.shape[0], w.shape[0] * w.shape[6], *w.shape[1:3])


def _fake_transpose(x: Tensor, axes: Sequence[int] | None = None, **_: Any) -> Tensor:
    return x.new_empty(x.shape[::-1] if axes is None else [x.shape[axis] for axis in axes])


def _define_one_shot(function: Any, fake: Callable[..., Tensor]) -> None:
    define(
        f"{function.__name__}(Tensor[] tensors, str arguments) -> Tensor",
        lambda *encoded: function.__wrapped__(**_decoded(*encoded)),
        lambda *encoded: fake(**_decoded(*encoded)),
    )


_define_one_shot(matmul, _fake_matmul)
_define_one_shot(conv2d, _fake_conv2d)
_define_one_shot(local2d, fake_local2d)
_define_one_shot(transpose, _fake_transpose)
