"""Runs some nodes of an ATen graph as one Graph, which it compiles for the weights of each call."""

import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx

from .._core import CompiledGraph, Graph
from .._errors import InvalidArgument, InvalidProblem, UnsupportedProblem
from ._launch import Launch, Replay
from ._nodes import ancestors_of, module_of, order_of, shape_of, strides_of, tensor_of, value_of
from ._partition import Partition
from ._progress import compiled_with_progress
from ._statements import Statements
from ._translation import Constant, Writer
from ._weights import WEIGHTS, Binding, identity_of, only_read

_MOST_LAUNCHES = 256
_MOST_CPU_GRAPHS = 64


def math_of(setting: Any) -> str:
    return "tf32" if setting.fp32_precision == "tf32" else "strict"


def _put(cache: dict[Any, Any], key: Any, value: Any, most: float) -> None:
    if len(cache) >= most:
        del cache[next(iter(cache))]
    cache[key] = value


class _Recipe:
    """How a constant follows from some of a region's weights."""

    def __init__(self, constant: Constant) -> None:
        source = constant.source
        self.weights: list[fx.Node] = []
        self.compute: Callable[..., Tensor]
        if not isinstance(source, fx.Node):
            self.key = repr(constant)
            self.compute = functools.partial(
                torch.full, (), source, dtype=constant.dtype, device="cpu"
            )
        elif source.op != "call_function":
            self.weights, self.key, self.compute = [source], "", lambda weight: weight
        else:
            needed = ancestors_of([source], lambda _: True)
            self.weights = sorted(node for node in needed if node.op != "call_function")
            module = module_of(self.weights, [source])
            self.key = f"{torch.get_default_dtype()} {module.code}"
            self.compute = lambda *weights: module.forward(*weights)[0]
        if part := constant.part:
            whole = self.compute
            self.key, self.compute = f"{part} {self.key}", lambda *weights: part.of(whole(*weights))


class _Bound:
    """What a region keeps for one set of weights."""

    def __init__(self, binding: Binding, names: list[str]) -> None:
        self.binding = binding
        self.names = names
        self.graphs: dict[Any, CompiledGraph] = {}
        self.launches: dict[Any, Launch | None] = {}


class Region:
    """A call takes the values of `inputs`: symbols, then tensors, then weights."""

    def __init__(
        self,
        partition: Partition,
        nodes: Sequence[fx.Node],
        outputs: Sequence[fx.Node],
        math: str | None,
        replays: bool,
        weight_bits: int | None,
    ) -> None:
        self.device = tensor_of(nodes[0]).device
        self.failure: str | None = None  # Why the last graph that did not compile did not.
        inside = partition.views.union(nodes)
        writer = Writer(self.device, inside, partition.known, weight_bits)
        for node in nodes:
            writer.name(node)
        for node in outputs:
            writer.output(node)
        self._statements = Statements(writer, partition.symbols)
        self._recipes = [*map(_Recipe, writer.constants)]
        self._weights = {node: None for recipe in self._recipes for node in recipe.weights}
        self._symbols = list(partition.symbols)
        self._orders = [*map(order_of, writer.inputs)]
        self._is_weight = [node in partition.known for node in writer.inputs]
        self._outputs = [(shape_of(n), strides_of(n), tensor_of(n).dtype) for n in outputs]

        # PyTorch may also need what no statement does, such as a tensor that gives only its shape.
        def is_computed(node: fx.Node) -> bool:
            return node.op == "call_function" and (node in inside or node in partition.known)

        read = {node for node in ancestors_of(outputs, is_computed) if not is_computed(node)}
        own = [*partition.symbols.values(), *writer.inputs, *self._weights]
        self.inputs = [*own, *sorted(read.difference(own))]
        self._first_weight, self._end = len(own) - len(self._weights), len(own)
        self._make_module = functools.cache(lambda: module_of(self.inputs, outputs))
        self._math = math
        self._replays = replays and self.device.type == "cuda"
        self._bound: dict[Any, _Bound] = {}
        self._lock = threading.Lock()

    def __call__(self, *arguments: Any) -> Sequence[Tensor]:
        launch = self._launch_for(arguments)
        if launch is None:
            with only_read(arguments[self._first_weight : self._end]):
                return self._make_module().forward(*arguments)  # type: ignore[no-any-return]
        return launch(arguments[len(self._symbols) : self._first_weight])

    def has_launch_for(self, *arguments: Any) -> bool:
        return self._launch_for(arguments) is not None

    def profile(self, *arguments: Any) -> list[tuple[str, str, str, float]]:
        launch = self._launch_for(arguments)
        return launch.profile(arguments[len(self._symbols) : self._first_weight]) if launch else []

    def _launch_for(self, arguments: Sequence[Any]) -> Launch | None:
        weights = arguments[self._first_weight : self._end]
        identity = identity_of(weights)
        bound = self._bound.get(identity) or self._bind(identity, weights)
        if not bound.binding.is_fresh(weights, self.device):
            return None
        key = (arguments[: len(self._symbols)], self._maths())
        try:
            return bound.launches[key]
        except KeyError:
            with self._lock:
                launch = self._new_launch(bound, *key)
                _put(bound.launches, key, launch, _MOST_LAUNCHES)
                return launch

    def _maths(self) -> tuple[str, str]:
        if self._math or not self._statements.has_math:
            return (self._math or "strict",) * 2
        return math_of(torch.backends.cudnn.conv), math_of(torch.backends.cuda.matmul)

    def _bind(self, identity: Any, weights: Sequence[Tensor]) -> _Bound:
        binding = Binding(weights, functools.partial(self._bound.pop, identity, None))
        index_of = {node: index for index, node in enumerate(self._weights)}
        names = []
        for recipe in self._recipes:
            sources = {index_of[node]: weights[index_of[node]] for node in recipe.weights}
            names.append(binding.name_of(recipe.key, recipe.compute, sources))
        return self._bound.setdefault(identity, _Bound(binding, names))

    def _new_launch(
        self, bound: _Bound, sizes: Sequence[int], maths: tuple[str, str]
    ) -> Launch | None:
        values = dict(zip(self._symbols, sizes, strict=True))
        try:
            handle = self._handle(bound, values, maths)
        except (InvalidProblem, UnsupportedProblem, InvalidArgument) as error:
            self.failure = str(error)
            return None
        number = functools.cache(lambda extent: value_of(extent, values))
        outputs = [
            ([*map(number, shape)], [*map(number, strides)], dtype)
            for shape, strides, dtype in self._outputs
        ]
        if self._replays:
            return Replay(handle, self.device, self._orders, outputs, self._is_weight)
        return Launch(handle, self.device, self._orders, outputs)

    def _handle(
        self, bound: _Bound, values: dict[Any, int], maths: tuple[str, str]
    ) -> CompiledGraph:
        extent, fixed = self._statements.split(values)
        if (fixed, maths) not in bound.graphs:
            settings = {"conv_math": maths[0], "product_math": maths[1]}
            text = self._statements.text(values, extent, bound.names, **settings)
            graph = compiled_with_progress(Graph(text, WEIGHTS), str(self.device))
            # On a GPU, a captured launch may still read a graph's constants.
            most = _MOST_CPU_GRAPHS if self.device.type == "cpu" else float("inf")
            _put(bound.graphs, (fixed, maths), graph, most)
        graph = bound.graphs[fixed, maths]
        return graph if extent is None else graph.at(extent)
