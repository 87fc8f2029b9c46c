import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any


def _seconds(run: Callable[[], Any], on_gpu: bool) -> float:
    run()
    if not on_gpu:
        start = time.perf_counter()
        run()
        return time.perf_counter() - start
    import torch

    # The untimed run keeps the GPU busy while the host queues the timed one.
    first, last = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    first.record()
    run()
    last.record()
    last.synchronize()
    return float(first.elapsed_time(last)) * 1e-3


def median_seconds(
    runs: Sequence[Callable[[], Any]], rounds: int, on_gpu: bool = False
) -> list[float]:
    """The runs take turns."""
    times = [[_seconds(run, on_gpu) for run in runs] for _ in range(rounds)]
    return [*map(statistics.median, zip(*times, strict=True))]
