"""Runs the stages of one captured graph in turn."""

import functools
import operator
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import torch
from torch import fx
from torch.fx._lazy_graph_module import _LazyGraphModule

from ._capturing import new_compiled_call
from ._nodes import (
    ancestors_of,
    extent_of,
    is_item,
    is_operator,
    is_view,
    module_with,
    shape_of,
    strides_of,
    symbols_in,
    tensor_of,
    value_of,
)
from ._partition import Partition
from ._region import Region
from ._report import Left, observed_call
from ._weights import only_read

Run = Callable[..., Sequence[Any]]

_MOST_EAGER_LAUNCHES = 4


class Options(NamedTuple):
    uses_inductor: bool = True
    math: str | None = None  # PyTorch's settings decide, if it is not given.
    replays: bool = False
    weight_bits: int | None = None


class _Step(NamedTuple):
    run: Run
    reads: list[int]
    writes: list[int]
    frees: list[int]


def _may_be_constant(node: fx.Node) -> bool:
    """Whether its storage and its offset tell it from any other tensor that Dynamo lets through."""
    tensor = tensor_of(node)
    if tensor is None or tensor.layout != torch.strided or tensor.is_conj() or tensor.is_neg():
        return False
    return not symbols_in((*shape_of(node), *strides_of(node)))


def is_work(node: fx.Node) -> bool:
    return (
        node.op == "call_function"
        and tensor_of(node) is not None
        and not (is_view(node) or is_item(node))
    )


def _is_worth_inductor(nodes: Collection[fx.Node]) -> bool:
    """It takes seconds to start, has nothing to fuse in one operator, and saves little on masks."""
    work = [node for node in nodes if is_work(node)]
    if not all(map(is_operator, work)):
        return True
    tensors = [tensor_of(node) for node in work if node.all_input_nodes]
    has_floats = any(tensor.is_floating_point() for tensor in tensors)
    launches = sum(not tensor.is_cpu for tensor in tensors)
    return len(work) > 1 and (has_floats or launches > _MOST_EAGER_LAUNCHES)


def _in_pytorch(
    partition: Partition, nodes: list[fx.Node], outputs: list[fx.Node], options: Options
) -> tuple[Run, list[fx.Node]]:
    inputs = sorted({source for node in nodes for source in node.all_input_nodes} - set(nodes))
    module = module_with(inputs, nodes, outputs)
    is_compiled = options.uses_inductor and _is_worth_inductor(nodes)
    for branch in module.modules():
        _LazyGraphModule.force_recompile(branch)  # Dynamo cannot read one that has no source yet
    call = new_compiled_call(dynamic=bool(partition.symbols)) if is_compiled else None
    weights = [
        i for i, node in enumerate(inputs) if node in partition.known and node.op != "call_function"
    ]

    def run(*arguments: Any) -> Any:
        with only_read([arguments[index] for index in weights]):
            return call(module, arguments, {}) if call else module.forward(*arguments)

    return run, inputs


def _sizes_from_symbols(symbols: list[Any], sizes: list[fx.Node]) -> Run:
    extents = [*map(extent_of, sizes)]

    @functools.lru_cache(1024)
    def evaluate(*values: int) -> list[int]:
        return [value_of(extent, dict(zip(symbols, values, strict=True))) for extent in extents]

    return evaluate


class Program:
    """It takes the graph's arguments as one list, as AOTAutograd passes them."""

    _boxed_call = True

    def __init__(self, module: fx.GraphModule, static: Collection[int], options: Options) -> None:
        graph = module.graph
        arguments = graph.find_nodes(op="placeholder")
        attributes = [
            node for node in graph.find_nodes(op="get_attr") if tensor_of(node) is not None
        ]
        self._attributes = [operator.attrgetter(node.target)(module) for node in attributes]
        weights = [arguments[index] for index in static if _may_be_constant(arguments[index])]
        partition = Partition(graph, [*weights, *attributes])

        # From the last stage to the first, since each gives only what later ones read.
        results = graph.output_node()
        wanted = set(results.all_input_nodes)
        calls: list[tuple[Run, Sequence[fx.Node], Sequence[fx.Node]]] = []
        for runner, nodes in reversed(partition.stages()):
            outputs = [node for node in nodes if node in wanted]
            run: Run
            inputs: list[fx.Node]
            if runner == "pytorch, once":
                run, inputs = functools.cache(module_with([], nodes, outputs).forward), []
            elif runner == "pytorch":
                run, inputs = _in_pytorch(partition, nodes, outputs, options)
            elif outputs:
                run = Region(
                    partition, nodes, outputs, options.math, options.replays, options.weight_bits
                )
                inputs = run.inputs
            else:
                continue
            calls.insert(0, (run, inputs, outputs))
            wanted.update(inputs)
        if sizes := sorted(wanted & partition.sizes):
            evaluate = _sizes_from_symbols(list(partition.symbols), sizes)
            calls.insert(0, (evaluate, list(partition.symbols.values()), sizes))

        slots = {node: slot for slot, node in enumerate([*arguments, *attributes])}
        for _, _, written in calls:
            slots |= {node: len(slots) + index for index, node in enumerate(written)}
        self._blanks = [None] * (len(slots) - len(arguments) - len(attributes))
        self._results = [
            (isinstance(r, fx.Node), slots[r] if isinstance(r, fx.Node) else r)
            for r in results.args[0]
        ]
        self._steps: list[_Step] = []
        alive = {*results.all_input_nodes, *weights}
        for run, reads, written in reversed(calls):
            frees = [slots[node] for node in set(reads) - alive]
            alive.update(reads)
            self._steps.insert(
                0, _Step(run, [slots[n] for n in reads], [slots[n] for n in written], frees)
            )

        self.nodes_taken = sum(map(is_work, partition.taken))
        self.left = [
            Left.of(node, reason, _weights_of(node, partition, slots))
            for node, reason in sorted(partition.left.items())
            if is_work(node)
        ]

    def __call__(self, arguments: list[Any]) -> list[Any]:
        values = [*arguments, *self._attributes, *self._blanks]
        arguments.clear()
        watch = observed_call(self.nodes_taken, self.left, values)
        for run, reads, writes, frees in self._steps:
            inputs = [*map(values.__getitem__, reads)]
            outputs = watch(run, inputs) if watch and isinstance(run, Region) else run(*inputs)
            for slot, value in zip(writes, outputs, strict=True):
                values[slot] = value
            for slot in frees:
                values[slot] = None
        return [values[result] if is_slot else result for is_slot, result in self._results]


def _weights_of(node: fx.Node, partition: Partition, slots: dict[fx.Node, int]) -> list[int]:
    read = ancestors_of([node], lambda own: own is node or own in partition.known)
    return [slots[own] for own in read & partition.known if own.op == "placeholder"]
