"""What the backend asks of the nodes of a functional ATen graph.

Extents are SymPy expressions, as any question to a SymInt would add a guard to the model.
"""

import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import sympy
import torch
from torch import fx

Extent = Any  # An int, or an expression.
Extents = tuple[Extent, ...]


def extent_of(value: Any) -> Extent:
    """Of an int, a SymInt, or a node that gives one."""
    value = value.meta["val"] if isinstance(value, fx.Node) else value
    expression = value.node.expr if isinstance(value, torch.SymInt) else value
    return int(expression) if isinstance(expression, sympy.Integer) else expression


def hint_of(value: Any) -> int:
    """Its value in the call that was captured."""
    value = value.meta["val"] if isinstance(value, fx.Node) else value
    return int(value.node.hint if isinstance(value, torch.SymInt) else value)


def symbols_in(extents: Iterable[Extent]) -> set[sympy.Symbol]:
    return {symbol for extent in extents for symbol in getattr(extent, "free_symbols", ())}


def value_of(extent: Extent, values: dict[sympy.Symbol, int]) -> int:
    if isinstance(extent, int):
        return extent
    # SymPy takes 0.1 ms to put numbers into a product, and each new length needs several.
    if extent.is_Symbol:
        return values[extent]
    if extent.is_Add or extent.is_Mul:
        parts = [value_of(part, values) for part in extent.args if part.is_integer]
        if len(parts) == len(extent.args):
            return sum(parts) if extent.is_Add else math.prod(parts)
    return int(extent.xreplace(values))


def tensor_of(node: fx.Node) -> Any:
    """Its fake tensor, or the first of several; None if it gives no tensor."""
    value = node.meta.get("val")
    value = value[0] if isinstance(value, tuple | list) and value else value
    return value if isinstance(value, torch.Tensor) else None


def shape_of(node: fx.Node) -> Extents:
    return tuple(map(extent_of, tensor_of(node).shape))


def strides_of(node: fx.Node) -> Extents:
    return tuple(map(extent_of, tensor_of(node).stride()))


def has_known_strides(node: fx.Node) -> bool:
    """A view may have a known shape, and yet strides that depend on the data."""
    tensor = tensor_of(node)
    strides = tensor.stride() if tensor is not None and tensor.layout == torch.strided else ()
    return all(isinstance(n, int) or n.node.hint is not None for n in strides)


def order_of(node: fx.Node) -> tuple[int, ...]:
    """Its axes from the outermost in memory to the innermost. One of extent 1 keeps its rank."""
    tensor = tensor_of(node)
    moves = [hint_of(extent) > 1 for extent in tensor.shape]
    moving = [axis for axis, does in enumerate(moves) if does]
    by_stride = iter(sorted(moving, key=lambda axis: -hint_of(tensor.stride(axis))))
    return tuple(next(by_stride) if does else axis for axis, does in enumerate(moves))


def is_operator(node: fx.Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload)


def is_item(node: fx.Node) -> bool:
    """Whether it picks one of an operator's results."""
    return node.target is operator.getitem


def is_view(node: fx.Node) -> bool:
    if is_item(node):
        return is_view(node.args[0])
    return is_operator(node) and (
        node.target.is_view or node.target is torch.ops.aten._unsafe_view.default
    )


def is_random(node: fx.Node) -> bool:
    """Attention is tagged so for a dropout that it may not have."""
    is_seeded = is_operator(node) and torch.Tag.nondeterministic_seeded in node.target.tags
    return is_seeded and arguments_of(node).get("dropout_p") != 0


def is_pure(node: fx.Node) -> bool:
    """Whether it gives the same tensors whenever it has the same arguments."""
    is_known = is_operator(node) and node.target.namespace in ("aten", "prims", "shapejit")
    return tensor_of(node) is not None and (is_item(node) or is_known and not is_random(node))


def returned_in(graph: fx.Graph) -> set[fx.Node]:
    """The nodes whose memory the caller gets, and may write to."""

    def storages_of(node: fx.Node) -> set[int]:
        values = filter(torch.is_tensor, torch.utils._pytree.tree_leaves(node.meta.get("val")))
        return {torch._C._storage_id(value) for value in values if torch._C._has_storage(value)}

    results = graph.output_node().all_input_nodes
    storages = set().union(*map(storages_of, results))
    return {*results, *(node for node in graph.nodes if storages_of(node) & storages)}


def arguments_of(node: fx.Node) -> dict[str, Any]:
    """In the order of its operator's schema, with the defaults."""
    parameters = node.target._schema.arguments
    defaults = {parameter.name: parameter.default_value for parameter in parameters}
    return defaults | dict(zip(defaults, node.args, strict=False)) | dict(node.kwargs)


def ancestors_of(nodes: Iterable[fx.Node], through: Any) -> set[fx.Node]:
    """The nodes, and all that they read by way of those for which through(node) is true."""
    found = set(nodes)
    pending = list(found)
    while pending:
        node = pending.pop()
        if through(node):
            new = set(node.all_input_nodes) - found
            found |= new
            pending += new
    return found


def module_of(inputs: Sequence[fx.Node], outputs: Sequence[fx.Node]) -> fx.GraphModule:
    """Computes the outputs from the inputs. Equal computations have equal code."""
    given = set(inputs)
    return module_with(inputs, ancestors_of(outputs, lambda node: node not in given), outputs)


def module_with(
    inputs: Sequence[fx.Node], nodes: Iterable[fx.Node], outputs: Sequence[fx.Node]
) -> fx.GraphModule:
    graph = fx.Graph()
    copies = {node: graph.placeholder(f"input{index}") for index, node in enumerate(inputs)}
    for node in sorted(set(nodes) - copies.keys()):
        args, kwargs = fx.map_arg((node.args, node.kwargs), copies.__getitem__)
        # PyTorch's kernels do not always give the strides that were traced.
        is_reshape = node.target is torch.ops.aten.view.default
        target = torch.ops.aten.reshape.default if is_reshape else node.target
        copies[node] = graph.create_node(node.op, target, args, kwargs, name="value")
    graph.output([copies[node] for node in outputs])
    owners = (node.graph.owning_module for node in copies if node.op == "get_attr")
    return fx.GraphModule(next(owners, torch.nn.Module()), graph)
