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
from .._quantization import Quantization
from .._tracing import refuse_tangents
from ._fakes import FAKES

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
    arguments |= arguments.pop("options", {})
    out = arguments.pop("out", None)
    y = getattr(torch.ops.shapejit, function.__name__).default(*_encoded(arguments))
    if out is None:
        return y
    if (out.dtype, out.dim()) != (y.dtype, y.dim()):
        raise TypeError(f"out: expected {y.dim()} axes of {y.dtype}")
    out.detach().copy_(y)
    return out


def _define_one_shot(function: Any, fake: Callable[..., Tensor]) -> None:
    define(
        f"{function.__name__}(Tensor[] tensors, str arguments) -> Tensor",
        lambda *encoded: function.__wrapped__(**_decoded(*encoded)),
        lambda *encoded: fake(**_decoded(*encoded)),
    )


for _function, _fake in FAKES.items():
    _define_one_shot(_function, _fake)
