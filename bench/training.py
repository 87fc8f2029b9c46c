"""Times a training step of timm's networks: shapejit's backend against plain torch.compile.

A step is the forward pass, a loss and the gradients, on channels-last images. On a GPU it runs
under autocast to f16, in a CUDA graph. A ratio is torch.compile's time over shapejit's.
"""

import argparse
import itertools
import multiprocessing
import statistics
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import torch

import networks
import shapejit
from framework_peers import turn
from network_peers import graphed
from whole_model import seconds


class Result(NamedTuple):
    seconds: float
    error: float  # Of the first weights' gradient, beside eager PyTorch's.


def gradients(run: Any, model: torch.nn.Module, x: torch.Tensor, classes: torch.Tensor) -> Any:
    with torch.autocast("cuda", torch.float16, enabled=x.is_cuda, cache_enabled=False):
        loss = torch.nn.functional.cross_entropy(run(x), classes, reduction="sum")
    return torch.autograd.grad(loss, list(model.parameters()))[0]


def measure(case: tuple[str, str], options: argparse.Namespace, all_prepared: Any) -> Result:
    """In a process of its own, so that all compile side by side."""
    name, backend = case
    torch.set_num_threads(options.threads)
    torch.backends.cudnn.benchmark = True
    shapejit.configure(threads=options.threads)
    try:
        model = networks.Network(name).to(options.device, memory_format=torch.channels_last).train()
        (x,) = model.draw(options.batch).values()
        x = x.to(options.device, memory_format=torch.channels_last)
        classes = torch.arange(options.batch, device=options.device)
        run = partial(gradients, torch.compile(model, backend=backend), model, x, classes)
        got, expected = run(), gradients(model, model, x, classes)
        timed = graphed(run) if x.is_cuda else run
    finally:
        all_prepared.wait()
    with turn():
        median = statistics.median(seconds(timed, options) for _ in range(options.rounds))
    return Result(median, ((got - expected).norm() / expected.norm()).item())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="mobilenetv3_large_100,convnext_tiny")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    names = options.model.split(",")
    cases = list(itertools.product(names, ("shapejit", "inductor")))
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(len(cases), context) as pool:
        barrier = manager.Barrier(len(cases))
        results = list(pool.map(partial(measure, options=options, all_prepared=barrier), cases))
    for name, ours, theirs in zip(names, results[::2], results[1::2], strict=True):
        print(
            f"{name:<30}{theirs.seconds / ours.seconds:5.2f}  shapejit {ours.seconds * 1e3:.3f},"
            f" inductor {theirs.seconds * 1e3:.3f} ms;"
            f" off by {ours.error:.0e} and {theirs.error:.0e}"
        )


if __name__ == "__main__":
    main()
