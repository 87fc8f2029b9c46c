"""A bar on the terminal while a graph's kernels compile."""

import sys
import threading

from .._core import CompiledGraph, Graph
from .._runtime import _current

_SECONDS_BETWEEN_LOOKS = 0.5
_WIDTH = 30


def _kernels_ready() -> int:
    counters = _current().counters()
    return sum(counters[kind] for kind in ("memory_hits", "disk_hits", "emitted", "compiled"))


def _draw_until(finished: threading.Event, graph: Graph, target: str, ready_before: int) -> None:
    total = 0
    while not finished.wait(_SECONDS_BETWEEN_LOOKS):
        total = total or len({line for _, line in graph.kernels(target, True)})
        done = min(_kernels_ready() - ready_before, total)
        bar = "#" * (_WIDTH * done // total)
        print(
            f"\rshapejit [{bar:<{_WIDTH}}] {done}/{total} kernels",
            end="",
            file=sys.stderr,
            flush=True,
        )
    if total:
        print("\r\033[K", end="", file=sys.stderr, flush=True)


def compiled_with_progress(graph: Graph, target: str) -> CompiledGraph:
    if not sys.stderr.isatty():
        return graph.compile(_current(), target, True)
    finished = threading.Event()
    drawer = threading.Thread(target=_draw_until, args=(finished, graph, target, _kernels_ready()))
    drawer.start()
    try:
        return graph.compile(_current(), target, True)
    finally:
        finished.set()
        drawer.join()
