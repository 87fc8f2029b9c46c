"""A copy of a model whose forward goes through the backend."""

import copy
import functools
import inspect
import types
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.utils import _pytree

from .._tracing import is_traced, may_be_watched, refuse_tangents
from ._backend import compile_graph
from ._capturing import new_compiled_call
from ._report import Observer, observing
from ._weights import refresh

_NOT_GIVEN: Any = object()


def _new_compiled_call(math: str) -> Any:
    return new_compiled_call(
        backend=functools.partial(compile_graph, uses_inductor=False, math=math)
    )


class _Forward:
    """Stands in for a model's forward. It can be copied and pickled with the model."""

    def __init__(self, model: nn.Module, math: str, compiled: Any = None) -> None:
        self._model = model
        self._own_forward = vars(model).get("forward")
        self._math = math
        self._compiled = compiled

    def _forward(self) -> Any:
        return self._own_forward or types.MethodType(type(self._model).forward, self._model)

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(self._forward())

    @property
    def __code__(self) -> Any:
        """torch.export reads it."""
        return self._forward().__code__

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_compiled": None}

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():
            return self._forward()(*args, **kwargs)
        inputs = [x for x in _pytree.tree_leaves((args, kwargs)) if isinstance(x, Tensor)]
        if torch.is_grad_enabled() and any(x.requires_grad for x in inputs):
            raise RuntimeError("an optimized model has no gradients; call it under torch.no_grad()")
        if may_be_watched():
            refuse_tangents("a model optimized by shapejit", [*inputs, *self._model.parameters()])
            if is_traced():
                return self._forward()(*args, **kwargs)
        self._compiled = self._compiled or _new_compiled_call(self._math)
        with torch.no_grad():
            return self._compiled(self._forward(), args, kwargs)


class _Holder(nn.Module):
    """A GraphModule loses its attributes when it is copied."""

    def __init__(self, model: fx.GraphModule) -> None:
        super().__init__()
        self.model = model
        self.training = False

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.model(*args, **kwargs)


def _repack(model: nn.Module, _: Any) -> None:
    """At once, since a captured CUDA graph replays with no call that could notice."""
    refresh([*model.parameters(), *model.buffers()])


def _copy_of(model: nn.Module, math: str, compiled: Any) -> nn.Module:
    # Pruning and weight_norm keep computed weights, which deepcopy refuses.
    kept = (value for module in model.modules() for value in vars(module).values())
    detached = {id(t): t.detach().clone() for t in kept if isinstance(t, Tensor) and not t.is_leaf}
    own: Any = copy.deepcopy(model, detached)
    for parameter in own.parameters():
        if parameter.is_leaf:  # Those of a copied TorchScript module are not.
            parameter.requires_grad_(False)
    own = _Holder(own) if isinstance(own, fx.GraphModule) else own
    own.forward = _Forward(own, math, compiled)
    own.register_load_state_dict_post_hook(_repack)
    return own


def _skipped_in(model: nn.Module, seen: Observer) -> dict[str, str]:
    skipped = {}
    for name, module in model.named_modules():
        for weight in (
            w for w in module.parameters(recurse=False) if w.dim() > 1 and not w.is_sparse
        ):
            storage = torch._C._storage_id(weight)
            if storage in seen.weights_left:
                skipped[name] = seen.weights_left[storage]
            elif storage not in seen.weights_taken:
                skipped[name] = "the example does not reach it, or torch.compile cannot capture it"
    return skipped


def optimize(
    model: nn.Module,
    example: Any = _NOT_GIVEN,
    *more: Any,
    math: str | None = None,
    **keywords: Any,
) -> nn.Module:
    """A copy of the model for inference, compiled for model(example, *more, **keywords).

    It is torch.compile with shapejit's backend, and leaves to eager PyTorch what shapejit lacks.
    Its `skipped` maps the name of each layer with weights that stays in PyTorch to the reason. With
    math="tf32", a GPU may round the factors of f32 layers to 11 bits.
    """
    if not isinstance(model, nn.Module) or isinstance(model, torch.jit.ScriptModule):
        raise TypeError(f"model: expected an eager torch.nn.Module, got {type(model).__name__}")
    # What torch.export gives has no eval(), and its graph has the mode that it was exported in.
    if not isinstance(model, fx.GraphModule) and any(part.training for part in model.modules()):
        raise ValueError("model: is in training mode; call its eval() first")
    if math not in (None, "strict", "tf32"):
        raise ValueError(f"math: expected 'strict' or 'tf32', got {math!r}")
    if example is _NOT_GIVEN and not keywords:
        raise TypeError("example: is missing; pass the inputs of one call of the model")
    given = (() if example is _NOT_GIVEN else (example, *more), keywords)
    args, kwargs = _pytree.tree_map_only(Tensor, lambda x: x.detach().clone(), given)

    # On a copy of its own, as the call may change the model's state.
    compiled = _new_compiled_call(math or "strict")
    trial = _copy_of(model, math or "strict", compiled)
    gpus = {tensor.device for tensor in (*model.parameters(), *model.buffers()) if tensor.is_cuda}
    with torch.random.fork_rng(gpus), observing() as seen:
        trial(*args, **kwargs)
    own = _copy_of(model, math or "strict", compiled)
    own.skipped = _skipped_in(trial, seen)
    return own
