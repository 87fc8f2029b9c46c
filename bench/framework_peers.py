"""Checks and times a case in each framework. docs/performance.md gives the method."""

import contextlib
import fcntl
import math
import os
import statistics
import tempfile
import timeit
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import torch

from framework_cases import Local, Transpose
from framework_layers import Layer

ROUNDS = 7
ENOUGH_LAUNCHES = 50
Call = Callable[[], object]
Case = Transpose | Local | Layer


@contextlib.contextmanager
def turn() -> Iterator[None]:
    """As in bench/turn.hpp."""
    folder = os.open(tempfile.gettempdir(), os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        yield
    finally:
        os.close(folder)


def count_of_sets(case: Case, device: str) -> int:
    if device == "cpu":
        return 1
    l2_bytes: int = torch.cuda.get_device_properties().L2_cache_size
    return int(min(max(2 * l2_bytes // (case.elements * case.dtype.itemsize) + 1, 2), 256))


def operand_sets(case: Case, device: str) -> list[list[torch.Tensor]]:
    if isinstance(case, Layer):
        return [case.tensors(device) for _ in range(count_of_sets(case, device))]
    low, high = (-1, 1) if case.dtype.is_floating_point else (0, 256)
    first = [
        torch.empty(shape, device=device).uniform_(low, high).to(case.dtype)
        for shape in case.inputs
    ]
    return [[tensor.clone() for tensor in first] for _ in range(count_of_sets(case, device))]


def check(case: Case, operands: list[torch.Tensor], result: torch.Tensor) -> None:
    if isinstance(case, Transpose):
        torch.testing.assert_close(result, operands[0].permute(case.perm), rtol=0, atol=0)
        assert result.is_contiguous()
    elif isinstance(case, Layer):
        plain = case.in_torch()[-1](*operands)
        tolerance = 1e-4 if case.dtype.itemsize == 4 else 3e-2
        torch.testing.assert_close(result, plain, rtol=tolerance, atol=10 * tolerance)
    else:
        exact = case.in_torch()[0](*(tensor.detach().double() for tensor in operands))
        torch.testing.assert_close(
            result.double(), exact, rtol=0, atol=1e-3 if case.dtype.itemsize == 4 else 1
        )


def wall_seconds(call: Call) -> float:
    repeats = math.ceil(2e-3 / timeit.timeit(call, number=1))
    return statistics.median(timeit.repeat(call, number=repeats, repeat=ROUNDS)) / repeats


def graph_seconds(calls: list[Call]) -> float:
    once = wall_seconds(lambda: (calls[0](), torch.cuda.synchronize()))
    rounds = math.ceil(min(ENOUGH_LAUNCHES, 2e-3 / once) / len(calls))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
        for _ in range(rounds):
            # Outputs that stay alive rotate as the inputs do.
            outputs = [call() for call in calls]
            del outputs

    def replay() -> float:
        start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        graph.replay()
        start.record()
        graph.replay()
        stop.record()
        stop.synchronize()
        return float(start.elapsed_time(stop)) * 1e-3 / rounds / len(calls)

    return statistics.median(replay() for _ in range(ROUNDS))


def torch_seconds(case: Case, device: str, function: Callable[..., torch.Tensor]) -> float:
    sets = operand_sets(case, device)
    check(case, sets[0], function(*sets[0]))
    calls: list[Call] = [partial(function, *operands) for operands in sets]
    if isinstance(case, Local) and case.derived is not None:
        # Only the backward pass is timed. It has the windows that the forward pass saved.
        wanted = [operands[case.derived].requires_grad_() for operands in sets]
        ys = [function(*operands) for operands in sets]
        calls = [
            partial(torch.autograd.grad, y, tensor, torch.rand_like(y), retain_graph=True)
            for y, tensor in zip(ys, wanted, strict=True)
        ]
    calls[0]()
    with turn():
        return wall_seconds(calls[0]) if device == "cpu" else graph_seconds(calls)


def eager(cases: list[Case], device: str) -> Iterator[float]:
    for case in cases:
        seconds = [torch_seconds(case, device, function) for function in case.in_torch()]
        if isinstance(case, Transpose) and device == "cpu":
            # With no allocation, whose page faults would count against it.
            x = operand_sets(case, device)[0][0].permute(case.perm)
            seconds.append(wall_seconds(partial(x.contiguous().copy_, x)))
        yield min(seconds)


def unfold(cases: list[Case], device: str) -> Iterator[float]:
    """Only the usual way to write the layer, which `eager` also tries."""
    return (torch_seconds(case, device, case.in_torch()[0]) for case in cases)


def compiled(cases: list[Case], device: str) -> Iterator[float]:
    for case in cases:
        torch.compiler.reset()
        yield torch_seconds(case, device, torch.compile(case.in_torch()[-1], dynamic=False))


def numpy(cases: list[Case], device: str) -> Iterator[float]:
    for case in cases:
        assert isinstance(case, Transpose), "NumPy is a peer only for transposes"
        x = operand_sets(case, device)[0][0].numpy().transpose(case.perm)
        yield wall_seconds(partial(np.copyto, x.copy(), x))


def xla(cases: list[Case], device: str) -> Iterator[float]:
    import jax

    def build(case: Case) -> jax.stages.Compiled:
        assert not isinstance(case, Layer), "XLA is not a peer for this operation"

        def in_turn(sets: list[list[jax.Array]]) -> list[jax.Array]:
            results = [case.in_jax(*sets[0])]
            for operands in sets[1:]:
                # Each call follows the last, as on a stream, and is not fused with it.
                operands, results[-1] = jax.lax.optimization_barrier((operands, results[-1]))
                results.append(case.in_jax(*operands))
            return results

        dtype = str(case.dtype).removeprefix("torch.")
        operands = [jax.ShapeDtypeStruct(shape, dtype) for shape in case.inputs]
        return jax.jit(in_turn).lower([operands] * count_of_sets(case, device)).compile()

    def seconds(case: Case, program: jax.stages.Compiled) -> float:
        sets = operand_sets(case, device)
        torch.accelerator.synchronize()
        arrays = jax.tree.map(jax.dlpack.from_dlpack, sets)
        check(case, sets[0], torch.from_dlpack(jax.block_until_ready(program(arrays))[0]))
        repeats = math.ceil(ENOUGH_LAUNCHES / len(sets))

        def run() -> None:
            for _ in range(repeats):
                results = program(arrays)
            jax.block_until_ready(results)

        # Its dispatch can outlast short kernels, so it gets their bare time if that is less.
        wall = statistics.median(timeit.repeat(run, number=1, repeat=3))
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            run()
        kernels = sum(event.self_device_time_total for event in profile.key_averages()) * 1e-6
        return float(min(wall, kernels or wall)) / repeats / len(sets)

    with ThreadPoolExecutor() as pool:
        programs = list(pool.map(build, cases))
    yield from map(seconds, cases, programs)


PEERS = {"eager": eager, "unfold": unfold, "compiled": compiled, "numpy": numpy, "xla": xla}
