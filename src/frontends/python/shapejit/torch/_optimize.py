"""Rewrites a model in the fastest way that still gives its results."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.utils import _pytree

from .._errors import Error
from ._fusion import fused
from ._layers import Conv2d, Layer, Linear
from ._support import HEAVY_MODULES, obstacle_in


def _swap_layers(module: nn.Module, prefix: str, skipped: dict[str, str]) -> None:
    """With no graph nothing is fused, and every result keeps PyTorch's layout."""
    for name, child in list(module._modules.items()):
        if child is None:
            continue
        is_container = isinstance(child, nn.Sequential | nn.ModuleList | nn.ModuleDict)
        if not (obstacle := obstacle_in(child)):
            is_conv = isinstance(child, nn.Conv2d)
            setattr(module, name, Conv2d(child, contiguous=True) if is_conv else Linear(child))
        elif is_container or not (
            isinstance(child, HEAVY_MODULES)
            or type(child).__module__.startswith(("torch.nn", "torch.jit"))
        ):
            _swap_layers(child, f"{prefix}{name}.", skipped)
        elif isinstance(child, torch.jit.ScriptModule) or any(
            isinstance(part, HEAVY_MODULES) for part in child.modules()
        ):
            skipped[prefix + name] = obstacle


def _swapped(model: nn.Module, why_not_fused: str) -> nn.Module:
    model.skipped = {"": f"nothing is fused: {why_not_fused}"}
    _swap_layers(model, "", model.skipped)
    return model


def _copy_of(model: nn.Module) -> nn.Module:
    # Pruning and weight_norm keep computed weights, which deepcopy refuses.
    kept = (value for module in model.modules() for value in vars(module).values())
    detached = {id(t): t.detach().clone() for t in kept if isinstance(t, Tensor) and not t.is_leaf}
    own = copy.deepcopy(model, detached)
    for parameter in own.parameters():
        if parameter.is_leaf:  # Those of a copied TorchScript module are not.
            parameter.requires_grad_(False)
    return nn.Sequential(own).eval() if type(own) in (nn.Conv2d, nn.Linear) else own


def _results(model: nn.Module, example: tuple[Any, ...]) -> Any:
    """Of two calls, since one does not show what state the model keeps."""

    def cloned(tensors: Any) -> Any:
        return _pytree.tree_map_only(Tensor, Tensor.clone, tensors)

    # Calling a GraphModule prints each error that it meets.
    run = (
        model.forward if hasattr(model, "skipped") and isinstance(model, fx.GraphModule) else model
    )
    gpus = {tensor.device for tensor in (*model.parameters(), *model.buffers()) if tensor.is_cuda}
    with torch.no_grad(), torch.random.fork_rng(gpus):
        return _pytree.tree_flatten([cloned(run(*cloned(example))) for _ in range(2)])


def _check(got: Any, expected: Any) -> None:
    """Loose enough for rounding, as it is there to catch a change of meaning."""
    if got[1] != expected[1]:
        raise ValueError("the results have another structure")
    for ours, theirs in zip(got[0], expected[0], strict=True):
        if isinstance(theirs, Tensor):
            is_float = theirs.is_floating_point() and theirs.numel() > 0
            largest = theirs.nan_to_num(0, 0, 0).abs().max().item() if is_float else 0
            bound = largest * (0.1 if theirs.element_size() == 2 else 0.01)
            torch.testing.assert_close(ours, theirs, rtol=0, atol=bound, equal_nan=True)


def optimize(model: nn.Module, example: Any, *more: Any, math: str | None = None) -> nn.Module:
    """A copy of the model for inference, whose Conv2d and Linear layers are shapejit's.

    Batch norm is folded, and activations and residual additions are fused. torch.fx can misread a
    model, so the copy is checked on model(example, *more), and fuses less if it must. Its `skipped`
    maps the name of each such layer that stays in PyTorch to the reason. With math="tf32", a GPU
    may round the factors of f32 layers to 11 bits.
    """
    if not isinstance(model, nn.Module) or isinstance(model, torch.jit.ScriptModule):
        raise TypeError(f"model: expected an eager torch.nn.Module, got {type(model).__name__}")
    if any(module.training for module in model.modules()):
        raise ValueError("model: is in training mode; call its eval() first")
    if math not in (None, "strict", "tf32"):
        raise ValueError(f"math: expected 'strict' or 'tf32', got {math!r}")
    inputs = (example, *more)
    expected = _results(_copy_of(model), inputs)

    def rewritten(rewrite: Callable[[nn.Module], nn.Module]) -> nn.Module:
        own = rewrite(_copy_of(model)).eval()
        for layer in own.modules():
            if isinstance(layer, Layer) and layer.weight.dtype == torch.float32:
                layer.math = math
        return own

    def checked(rewrite: Callable[[nn.Module], nn.Module]) -> nn.Module:
        _check(_results(rewritten(rewrite), inputs), expected)
        return rewritten(rewrite)  # Anew, as the check may have changed its state.

    for contiguous in (False, True):
        try:
            return checked(partial(fused, contiguous=contiguous))
        except Error:
            raise
        except Exception as error:  # Tracing runs the model's code on proxies.
            cause = " ".join(str(error).split())
    try:
        return checked(partial(_swapped, why_not_fused=cause))
    except AssertionError as error:
        raise ValueError("model: its results change when its layers are replaced") from error
