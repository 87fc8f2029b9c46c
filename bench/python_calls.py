"""Measures what a warm call from Python costs, on a product that itself takes nanoseconds.

On a GPU it also times a one-shot convolution, and packing.
"""

import statistics
import timeit
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy
import torch

import shapejit


def microseconds(call: Callable[[], Any]) -> float:
    return statistics.median(timeit.repeat(call, number=10_000, repeat=15)) * 100


def report(library: Any) -> None:
    kernel = shapejit.compile("gemm m=4 n=4 k=4")
    a, b, c = (library.ones((4, 4), dtype=library.float32) for _ in range(3))
    print(
        f"{library.__name__:<6}"
        f" a handle {microseconds(lambda: kernel(a, b, out=c)):.2f} us,"
        f" making its output {microseconds(lambda: kernel(a, b)):.2f} us,"
        f" shapejit.matmul {microseconds(lambda: shapejit.matmul(a, b)):.1f} us"
    )


def finished_microseconds(call: Callable[[], Any], number: int) -> float:
    """With the GPU's work, which overlaps the next calls."""

    def burst() -> None:
        for _ in range(number):
            call()
        torch.cuda.synchronize()

    return statistics.median(timeit.repeat(burst, number=1, repeat=9)) * 1e6 / number


def report_gpu() -> None:
    x, w = (
        torch.randn(shape, dtype=torch.half, device="cuda").to(memory_format=torch.channels_last)
        for shape in [(1, 256, 14, 14), (256, 256, 3, 3)]
    )
    one_shot = finished_microseconds(lambda: shapejit.conv2d(x, w, padding=1), 500)
    print(f"cuda   shapejit.conv2d {one_shot:.1f} us")
    for line, shape in [
        ("gemm m=16 n=14336 k=4096 tb=1 prepack=b", (14336, 4096)),
        ("gemm m=512 n=14336 k=4096 prepack=b", (4096, 14336)),
        ("conv2d x=1x2560x7x7 k=2560 kernel=3 layout=nhwc", (2560, 2560, 3, 3)),
    ]:
        kernel = shapejit.compile(f"{line} dtype=f16", "cuda")
        w = torch.randn(shape, dtype=torch.half, device="cuda")
        anew = finished_microseconds(partial(kernel.pack, w), 1)
        in_place = finished_microseconds(partial(kernel.repack, kernel.pack(w), w), 1)
        print(f"{w.nbytes / 1e6:.0f} MB: pack {anew:.0f} us, repack {in_place:.0f} us, for {line}")


if __name__ == "__main__":
    report(numpy)
    report(torch)
    if torch.cuda.is_available():
        report_gpu()
