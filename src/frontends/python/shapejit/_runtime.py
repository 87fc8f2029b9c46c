"""The process's one Runtime, which owns the cache."""

from collections.abc import Sequence
from os import PathLike
from typing import Literal

from ._core import Kernel, Runtime
from ._libraries import load_nvrtc

_runtime: Runtime | None = None


def _current() -> Runtime:
    # Made at the first use, so that importing reads no environment and cannot fail on it.
    global _runtime
    load_nvrtc()
    _runtime = _runtime or Runtime()
    return _runtime


def configure(
    *,
    cache_dir: str | PathLike[str] | None = None,
    cache_path: Sequence[str | PathLike[str]] | None = None,
    on_miss: Literal["compile", "fail"] | None = None,
    threads: int | None = None,
) -> None:
    """Starts anew with these options, and all others from the environment. Kernels stay valid."""
    global _runtime
    if on_miss not in (None, "compile", "fail"):
        raise ValueError(f"on_miss: expected 'compile' or 'fail', got {on_miss!r}")
    if threads is not None and abs(threads) >= 2**31:
        raise ValueError(f"threads: {threads} is not a count of threads")
    _runtime = Runtime(cache_dir, cache_path, on_miss == "fail" if on_miss else None, threads)


def compile(line: str, target: str = "cpu", *, wait: bool = True) -> Kernel:
    """The kernel for a problem line.

    With wait=False it is a stand-in until the specialized one has compiled in the background.
    """
    return _current().compile(line, target, wait)


def kernel_for_one_call(line: str, target: str, wait: bool) -> Kernel:
    """Like compile(), but cached code with a run-time extent is used rather than a compiler."""
    runtime = _current()
    return runtime.find_or_compile(line, target) if wait else runtime.compile(line, target, wait)


def tune(line: str, target: str = "cpu", *, seconds: float = 30) -> Kernel:
    """Times the best plans here, and stores the winner for later calls and processes."""
    return _current().tune(line, target, seconds)


def counters() -> dict[str, int]:
    """How many hits, misses and compiles there have been."""
    return _current().counters()
