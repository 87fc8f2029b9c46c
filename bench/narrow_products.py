"""Times products by narrow weights, by experts, and of f64, each beside its peer.

The weights rotate beyond the last cache. On a GPU the calls of a contender are one CUDA graph. Each
result is first checked against the peer's, and a ratio is the peer's time over shapejit's.
"""

import argparse
import statistics
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import torch

import narrow_cases
import shapejit
from narrow_cases import Case, Contender
from network_peers import Run, graphed
from stopwatch import median_seconds


def rotating(contender: Contender, sets: int, on_gpu: bool) -> tuple[Run, int]:
    """A run of all the sets, and how many calls it makes."""
    calls = [*range(sets)] * (-(-8 // sets) if on_gpu else 1)

    def run() -> None:
        for index in calls:
            contender(index)

    return graphed(run) if on_gpu else run, len(calls)


def check(case: Case, ours: torch.Tensor) -> None:
    expected = case.expected().double()
    error = float((ours.double() - expected).norm() / expected.norm())
    if not error <= case.tolerance:
        raise SystemExit(f"{case.name}: the result is off by {error:.1e}")


def ratios_of(case: Case, on_gpu: bool) -> dict[str, float]:
    contenders = [case.ours, *(own for group in case.peers.values() for own in group)]
    runs, calls = zip(*(rotating(own, case.sets, on_gpu) for own in contenders), strict=True)
    ours, *others = (time / calls[0] for time in median_seconds(runs, 7, on_gpu))
    in_order = iter(others)
    peers = {name: min(next(in_order) for _ in group) for name, group in case.peers.items()}
    times = ", ".join(f"{name} {time * 1e6:.1f}" for name, time in peers.items())
    print(f"{case.name:<44}{ours * 1e6:9.1f} us; {times}", flush=True)
    return {f"{case.kind}, against {name}": time / ours for name, time in peers.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lists", nargs="+", choices=narrow_cases.LISTS)
    shapejit.configure(threads=1)
    torch.set_num_threads(1)
    torch.manual_seed(1)
    ratios = defaultdict(list)
    for name in parser.parse_args().lists:
        for cases in narrow_cases.LISTS[name]():
            # They compile side by side.
            with ThreadPoolExecutor() as pool:
                results = [*pool.map(lambda case: case.ours(0), cases)]
            for case, result in zip(cases, results, strict=True):
                check(case, result)
                for kind, ratio in ratios_of(case, result.is_cuda).items():
                    ratios[kind].append(ratio)
    for kind, own in ratios.items():
        print(f"{kind:<64}{statistics.geometric_mean(own):5.2f} ({min(own):.2f}), {len(own)} rows")


if __name__ == "__main__":
    main()
