"""Decides which nodes of an ATen graph we take, and in which order we and PyTorch run.

Stages alternate: PyTorch has the even ones, and each odd one is a region of ours. A node goes into
the first that it can. Views and constants belong to no stage: each side makes those that it needs.
"""

from collections.abc import Collection
from typing import Literal, NamedTuple

import torch
from torch import fx

from .._errors import InvalidProblem
from ._nodes import (
    ancestors_of,
    extent_of,
    has_known_strides,
    hint_of,
    is_item,
    is_operator,
    is_pure,
    is_random,
    is_view,
    returned_in,
    symbols_in,
    tensor_of,
)
from ._statements import check_alone
from ._translation import Unsupported
from ._translation.writer import translation_of


class Stage(NamedTuple):
    # The last is for what PyTorch needs, and can compute from nothing.
    runner: Literal["shapejit", "pytorch", "pytorch, once"]
    nodes: list[fx.Node]


def _is_layer(node: fx.Node) -> bool:
    translation = translation_of(node)
    return translation is not None and translation.is_layer


def _symbols_of(node: fx.Node) -> set[object]:
    values = torch.utils._pytree.tree_leaves(node.meta.get("val"))
    tensors = [value for value in values if isinstance(value, torch.Tensor)]
    numbers = [value for value in values if isinstance(value, torch.SymInt)]
    return symbols_in(map(extent_of, [*numbers, *(n for t in tensors for n in t.shape)]))


class Partition:
    def __init__(self, graph: fx.Graph, weights: Collection[fx.Node]) -> None:
        self._graph = graph
        # The arguments that give each symbol its value, and the nodes that follow from those.
        self.symbols = {
            extent_of(node): node
            for node in graph.find_nodes(op="placeholder")
            if isinstance(node.meta.get("val"), torch.SymInt)
            and getattr(extent_of(node), "is_Symbol", False)
            and node.meta["val"].node.hint is not None
        }
        self._hints = {symbol: hint_of(node) for symbol, node in self.symbols.items()}
        self.sizes: set[fx.Node] = set()
        self.known = set(weights)
        self.views: set[fx.Node] = set()
        self.taken: set[fx.Node] = set()
        self.left: dict[fx.Node, str] = {}
        for node in graph.nodes:
            if node.op in ("call_function", "get_attr") and node not in self.known:
                self._classify(node)
        self._give_back_what_pytorch_fuses_better()

    def _classify(self, node: fx.Node) -> None:
        symbols = _symbols_of(node)
        if isinstance(node.meta.get("val"), torch.SymInt | int) and not is_item(node):
            if symbols <= self.symbols.keys() and not isinstance(node.meta["val"], bool):
                self.sizes.add(node)
                return
        if not symbols and is_pure(node) and self.known.issuperset(node.all_input_nodes):
            self.known.add(node)
            if not is_view(node):
                return
        obstacle = self._obstacle_to(node)
        if obstacle is None:
            (self.views if is_view(node) else self.taken).add(node)
        elif node not in self.known:
            self.left[node] = obstacle

    def _obstacle_to(self, node: fx.Node) -> str | None:
        if is_item(node) and (not is_view(node) or node.args[0] not in self.views):
            source = node.args[0]
            return None if source in self.taken else self.left.get(source, "it is a constant")
        tensor = tensor_of(node)
        if tensor is None or not (is_item(node) or is_operator(node)):
            return "shapejit has no such operation"
        if tensor.device.type not in ("cpu", "cuda") or torch.version.hip and tensor.is_cuda:
            return f"it is on {tensor.device}"
        if not all(
            _symbols_of(one) <= self.symbols.keys() and has_known_strides(one)
            for one in (node, *node.all_input_nodes)
        ):
            return "a shape depends on the data"
        if not is_view(node) and any(is_item(user) and user.args[1] for user in node.users):
            return "more than its first result is used"
        try:
            check_alone(node, self.known, self.views, self._hints)
        except Unsupported as error:
            return str(error)
        except InvalidProblem as error:
            return str(error).partition(": ")[2]
        return None

    def _give_back_what_pytorch_fuses_better(self) -> None:
        """Elementwise work and copies that touch only PyTorch's nodes, and no layer of ours."""
        after_layers: set[fx.Node] = set()
        for node in self._graph.nodes:
            is_layer = node in self.taken and _is_layer(node)
            if is_layer or not after_layers.isdisjoint(node.all_input_nodes):
                after_layers.add(node)
        reason = "it lies among PyTorch's nodes"
        before_theirs = ancestors_of(self.left, lambda _: True) & self.taken
        self.left |= dict.fromkeys(before_theirs - after_layers, reason)
        self.taken -= self.left.keys()
        for stage in self.stages() if self.left else ():
            if stage.runner == "shapejit" and not any(map(_is_layer, stage.nodes)):
                self.left |= dict.fromkeys(stage.nodes, reason)
        self.taken -= self.left.keys()

    def stages(self) -> list[Stage]:
        """A region has nodes of one device."""

        def is_shared(node: fx.Node) -> bool:
            return node in self.views or node in self.known

        roots = {*self.left, self._graph.output_node()}
        needed = ancestors_of(roots, lambda node: node in roots or is_shared(node))
        returned = returned_in(self._graph)
        fixed: set[fx.Node] = set()
        ready: dict[fx.Node, int] = {}
        last_draw = 0
        stages: dict[tuple[int, str], Stage] = {}

        def is_fixed(node: fx.Node) -> bool:
            is_computed = node.op == "call_function" and node in self.known
            return is_computed and node not in returned and fixed.issuperset(node.all_input_nodes)

        for node in self._graph.nodes:
            reads = [] if node in self.sizes else node.all_input_nodes
            number = max((ready[source] for source in reads), default=0)
            if node in self.taken:
                number |= 1
                place = (number, str(tensor_of(node).device))
                stages.setdefault(place, Stage("shapejit", [])).nodes.append(node)
            elif node in needed and is_fixed(node):
                fixed.add(node)
                stages.setdefault((-1, ""), Stage("pytorch, once", [])).nodes.append(node)
            elif node in self.left or (
                node in needed and node.op == "call_function" and is_shared(node)
            ):
                own = number + number % 2
                if is_random(node):  # They draw their numbers in the model's order.
                    own = last_draw = max(own, last_draw)
                stages.setdefault((own, ""), Stage("pytorch", [])).nodes.append(node)
                number = own if node in self.left else number
            ready[node] = number
        return [stages[place] for place in sorted(stages)]
