"""Finds a model's layers in its torch.fx graph, and what can be fused into each."""

import inspect
import itertools
import operator
from typing import Any

import torch
from torch import fx, nn
from torch.nn import functional

from ._layers import ACTIVATIONS, Conv2d, Layer, Linear, LinearWithNorm
from ._local import LocallyConnected2d
from ._support import HEAVY_MODULES, has_hooks, obstacle_in

_ACTIVATION_NAMES: dict[Any, str] = {
    **{function: name for name, function in ACTIVATIONS.items()},
    **dict.fromkeys((nn.ReLU, torch.relu, torch.relu_, "relu", "relu_"), "relu"),
    **dict.fromkeys((nn.Sigmoid, "sigmoid", "sigmoid_"), "sigmoid"),
    nn.ReLU6: "relu6",
    nn.Hardswish: "hswish",
    nn.SiLU: "silu",
    nn.GELU: "gelu",
}
_ADDITIONS = (operator.add, operator.iadd, torch.add, "add")
_NO_OPS = (nn.Identity, nn.Dropout, nn.Dropout2d)
_HEAVY_FUNCTIONS = (torch.conv1d, torch.conv2d, torch.conv3d, functional.linear)


def _in_place(operation: Any) -> Any:
    def record(self: fx.Proxy, other: Any) -> fx.Proxy:
        return self.tracer.create_proxy("call_function", operation, (self, other), {})

    return record


class _Proxy(fx.Proxy):
    """fx records `x += y` as `x + y`, which is wrong if x has another name."""

    __iadd__ = _in_place(operator.iadd)
    __isub__ = _in_place(operator.isub)
    __imul__ = _in_place(operator.imul)
    __itruediv__ = _in_place(operator.itruediv)


class _Tracer(fx.Tracer):
    def proxy(self, node: fx.Node) -> fx.Proxy:
        return _Proxy(node, self)

    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        is_ours = isinstance(module, Layer | LocallyConnected2d)
        return is_ours or has_hooks(module) or super().is_leaf_module(module, name)


class _Rewriter:
    def __init__(self, model: fx.GraphModule, contiguous: bool) -> None:
        self._model = model
        self._contiguous = contiguous

    def _module(self, node: fx.Node) -> Any:
        return self._model.get_submodule(node.target) if node.op == "call_module" else None

    def _operation(self, node: fx.Node) -> Any:
        """A module's class, a function, or a method's name."""
        if (module := self._module(node)) is not None:
            return None if has_hooks(module) else type(module)
        return node.target if node.op in ("call_function", "call_method") else None

    def _may_write(self, node: fx.Node) -> bool:
        if (module := self._module(node)) is not None:
            return has_hooks(module) or getattr(module, "inplace", False)
        if not node.op.startswith("call"):
            return False
        name = getattr(node.target, "__name__", node.target)
        in_place = name.endswith("_") or name in ("iadd", "isub", "imul", "itruediv", "setitem")
        return in_place or node.kwargs.get("inplace", False) or "out" in node.kwargs

    def _next(self, node: fx.Node) -> fx.Node:
        """Its one user, or else itself."""
        return next(iter(node.users)) if len(node.users) == 1 else node

    def _activation(self, node: fx.Node) -> str | None:
        form = node.kwargs.get("approximate", getattr(self._module(node), "approximate", "none"))
        is_plain = form == "none" and len(node.args) == 1 and "out" not in node.kwargs
        return _ACTIVATION_NAMES.get(self._operation(node)) if is_plain else None

    def _addend(self, first: fx.Node, last: fx.Node, addition: fx.Node) -> fx.Node | None:
        """What `addition` adds to `last`, if the layer at `first` can be run in its place."""
        operation = self._operation(addition)
        if operation not in _ADDITIONS or addition.kwargs or len(addition.args) != 2:
            return None
        left, right = addition.args
        other = right if left is last else left
        if not isinstance(other, fx.Node) or other is last:
            return None
        if operation is operator.iadd and other is left:
            return None
        node = first.next
        while node is not addition:
            if self._may_write(node):
                return None
            node = node.next
        return other

    def _fuse(self, first: fx.Node) -> None:
        source = self._module(first)
        chain = [first]
        norm = self._module(self._next(first))
        is_conv = isinstance(source, nn.Conv2d)
        folds = (
            self._operation(self._next(first)) is (nn.BatchNorm2d if is_conv else nn.BatchNorm1d)
            and norm.running_var is not None
            and len(norm.running_var) == len(source.weight)
        )
        layer: Layer
        if is_conv:
            layer = Conv2d(source, self._contiguous)
            if folds:
                layer.fold(norm)
        else:
            layer = LinearWithNorm(source, norm) if folds else Linear(source)
        if folds:
            chain.append(self._next(first))
        place, inputs = first, tuple(first.all_input_nodes)
        if addend := self._addend(first, chain[-1], self._next(chain[-1])):
            chain.append(self._next(chain[-1]))
            place, inputs = chain[-1], (*inputs, addend)
        if (user := self._next(chain[-1])) is not chain[-1] and self._activation(user):
            layer.act = self._activation(user)
            chain.append(user)
        self._model.add_submodule(f"shapejit.{first.name}", layer)
        with self._model.graph.inserting_before(place):
            fused = self._model.graph.call_module(f"shapejit.{first.name}", inputs)
        chain[-1].replace_all_uses_with(fused)
        for node in reversed(chain):
            self._model.graph.erase_node(node)

    def rewrite(self) -> dict[str, str]:
        """Returns what stays in PyTorch."""
        graph = self._model.graph
        for node in list(graph.nodes):
            if self._operation(node) in _NO_OPS and len(node.args) == 1:
                node.replace_all_uses_with(node.args[0])
                graph.erase_node(node)
        skipped = {}
        for node in list(graph.nodes):
            if node.op != "call_module":
                continue
            module = self._module(node)
            if not (obstacle := obstacle_in(module)):
                self._fuse(node)
            elif any(isinstance(part, HEAVY_MODULES) for part in module.modules()):
                skipped[node.target] = obstacle
        for node in graph.nodes:
            if self._operation(node) in _HEAVY_FUNCTIONS:
                skipped[node.name] = "it is a function, whose weights may change"
            elif self._operation(node) == "view" and not self._contiguous:
                node.target = "reshape"  # Channels-last images have few views.
        self._model.delete_all_unused_submodules()
        self._model.recompile()
        return skipped


def fused(model: nn.Module, contiguous: bool) -> nn.Module:
    """Convolutions give channels-last tensors, unless `contiguous`."""
    parameters = inspect.signature(model.forward).parameters.values()
    if has_hooks(model) or any(p.default is not p.empty for p in parameters):
        raise ValueError("torch.fx would lose the model's hooks or optional arguments")
    traced = fx.GraphModule(model, _Tracer().trace(model), type(model).__name__)
    called = {node.target for node in traced.graph.nodes if node.op == "call_module"}
    traced.skipped = _Rewriter(traced, contiguous).rewrite()
    for name, module in model.named_modules():
        within = itertools.accumulate(name.split("."), "{}.{}".format)
        if isinstance(module, HEAVY_MODULES) and called.isdisjoint(within):
            traced.skipped[name] = "it is not called as a torch.nn layer"
    return traced
