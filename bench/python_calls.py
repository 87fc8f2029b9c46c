"""Measures what a warm call from Python costs, on a product that itself takes nanoseconds."""

import statistics
import timeit
from collections.abc import Callable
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


if __name__ == "__main__":
    report(numpy)
    report(torch)
