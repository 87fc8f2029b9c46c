"""PyTorch's tracers and forward-mode gradients see only operators, and not a kernel's writes.

So while one of them is at work, a call goes through an operator or is refused.
"""

import functools
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ParamSpec

_Arguments = ParamSpec("_Arguments")


def may_be_watched() -> bool:
    """On the path of every call. False proves that nothing traces, and no tensor has a tangent."""
    torch = sys.modules.get("torch")
    try:
        return torch is not None and bool(
            torch._C._is_tracing()
            or torch._C._len_torch_dispatch_stack()
            or torch._C._is_torch_function_mode_enabled()
            or torch.autograd.forward_ad._current_level >= 0
        )
    except AttributeError:  # Another thread is still importing it.
        return False


def is_traced() -> bool:
    """By torch.jit.trace, make_fx or torch.export, or for shapes alone."""
    if not may_be_watched():
        return False
    import torch
    from torch.fx.experimental.proxy_tensor import get_proxy_mode

    fake_mode = torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE)
    return bool(torch._C._is_tracing() or get_proxy_mode() or fake_mode)


def _tensors_in(values: Iterable[object]) -> list[Any]:
    import torch

    groups = (value.values() if isinstance(value, Mapping) else [value] for value in values)
    return [value for group in groups for value in group if isinstance(value, torch.Tensor)]


def refuse_tangents(name: str, values: Iterable[object]) -> None:
    from torch.autograd.forward_ad import unpack_dual

    if any(unpack_dual(tensor).tangent is not None for tensor in _tensors_in(values)):
        raise NotImplementedError(f"{name} has no forward-mode gradient")


def check_handle(*operands: object) -> None:
    """For a call of a Kernel, if may_be_watched()."""
    refuse_tangents("a shapejit.Kernel", operands)
    if _tensors_in(operands) and is_traced():
        raise NotImplementedError(
            "a shapejit.Kernel cannot be traced; use a one-shot call, such as shapejit.matmul"
        )


def traceable(function: Callable[_Arguments, Any]) -> Callable[_Arguments, Any]:
    """For a one-shot call, which has an operator of its name in shapejit.torch._operators."""

    @functools.wraps(function)
    def call(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> Any:
        if may_be_watched() and (tensors := _tensors_in((*args, *kwargs.values()))):
            refuse_tangents(f"shapejit.{function.__name__}", tensors)
            if is_traced():
                from .torch._operators import call_operator

                return call_operator(function, args, kwargs)
        return function(*args, **kwargs)

    return call
