"""Says what shapejit took of a compiled model, what it left, and where the time goes."""

import collections
import contextlib
import contextvars
import re
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import fx

if TYPE_CHECKING:
    from ._region import Region


class Left(NamedTuple):
    operator: str
    reason: str
    place: str  # In the model's source.
    weights: list[int]  # Those that it reads, among the values of its program.

    @staticmethod
    def of(node: fx.Node, reason: str, weights: list[int]) -> "Left":
        frames = re.findall(r'File "(?:[^"]*/)?([^"]*)", line (\d+)', node.stack_trace or "")
        return Left(str(node.target), reason, ":".join(frames[-1]) if frames else "", weights)


def _clock() -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


class Observer:
    """Hears from each captured graph that runs."""

    def __init__(self) -> None:
        self.nodes_taken = 0
        self.left: list[Left] = []
        self.regions: list[tuple[Region, Sequence[Any]]] = []
        self.seconds_in_regions = 0.0
        # By their storages: the weights that a region has read, and why others were left.
        self.weights_taken: set[int] = set()
        self.weights_left: dict[int, str] = {}

    def run_region(self, region: "Region", inputs: Sequence[Any]) -> Sequence[Any]:
        start = _clock()
        outputs = region(*inputs)
        if region.failure and not region.has_launch_for(*inputs):
            self.left.append(Left("a whole region", region.failure, "", []))
        else:
            self.seconds_in_regions += _clock() - start
            self.regions.append((region, inputs))
            self.weights_taken.update(torch._C._storage_id(x) for x in inputs if torch.is_tensor(x))
        return outputs


_observer: contextvars.ContextVar[Observer | None] = contextvars.ContextVar(
    "observer", default=None
)


@contextlib.contextmanager
def observing() -> Iterator[Observer]:
    token = _observer.set(observer := Observer())
    try:
        yield observer
    finally:
        _observer.reset(token)


def observed_call(
    nodes_taken: int, left: Sequence[Left], values: Sequence[Any]
) -> Callable[["Region", Sequence[Any]], Sequence[Any]] | None:
    """Before a captured graph runs. If anyone listens, this gives the way to call its regions."""
    observer = _observer.get()
    if observer is None:
        return None
    observer.nodes_taken += nodes_taken
    observer.left += left
    for node in left:
        for index in node.weights:
            observer.weights_left.setdefault(torch._C._storage_id(values[index]), node.reason)
    return observer.run_region


class LeftNodes(NamedTuple):
    operator: str
    reason: str
    place: str  # In the model's source.
    nodes: int


class KernelTime(NamedTuple):
    name: str  # Of the nodes that it computes.
    problem: str
    plan: str
    seconds: float


@dataclass(frozen=True)
class Report:
    """Of one call. Views, and nodes that follow from the weights alone, are not counted."""

    nodes: int
    nodes_taken: int
    seconds: float
    seconds_taken: float
    left: list[LeftNodes]
    kernels: list[KernelTime]  # In their order.

    def __str__(self) -> str:
        lines = [
            f"shapejit took {self.nodes_taken} of {self.nodes} nodes"
            f" ({self.nodes_taken / max(self.nodes, 1):.0%}), and {self.seconds_taken * 1e3:.3f}"
            f" of {self.seconds * 1e3:.3f} ms ({self.seconds_taken / self.seconds:.0%})."
        ]
        lines += ["", "Left to PyTorch:"] if self.left else []
        lines += [f"{n:>6} x {name} at {place or '?'}: {why}" for name, why, place, n in self.left]
        lines += ["", "Kernels, in us:"] if self.kernels else []
        lines += [f"{s * 1e6:>10.1f}  {nodes}: {line}" for nodes, line, _, s in self.kernels]
        return "\n".join(lines)


def report(compiled: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Report:
    """Calls compiled(*args, **kwargs) twice, and describes the second call.

    `compiled` is a model from torch.compile or optimize, or any function that calls such models.
    """
    compiled(*args, **kwargs)
    with observing() as seen:
        start = _clock()
        compiled(*args, **kwargs)
        seconds = _clock() - start
    left = collections.Counter(node[:3] for node in seen.left)
    return Report(
        nodes=seen.nodes_taken + len(seen.left),
        nodes_taken=seen.nodes_taken,
        seconds=seconds,
        seconds_taken=seen.seconds_in_regions,
        left=[LeftNodes(*kind, count) for kind, count in left.most_common()],
        kernels=[
            KernelTime(*row) for region, inputs in seen.regions for row in region.profile(*inputs)
        ],
    )
