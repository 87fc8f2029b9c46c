"""Times whole networks: torch.compile with shapejit's backend, or its provider, against the peers.

bench/networks.py has the networks. On a GPU each contender runs in a CUDA graph. A ratio is a time
over that of shapejit, and each result is first checked against eager PyTorch in f32.
"""

import argparse
import copy
import json
import multiprocessing
import statistics
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import torch

import networks
import shapejit
from framework_peers import turn
from network_peers import CONTENDERS, Run, graphed

Row = dict[str, Any]


def seconds(run: Run, options: argparse.Namespace) -> float:
    """After a call that is not timed, which leaves the caches as a steady service has them."""
    on_gpu = options.device != "cpu"
    calls = 20 if on_gpu else 1
    if options.threads > 1:
        time.sleep(0.25)  # The last contender's OpenMP threads spin for up to 0.2 s.
    run()
    if on_gpu:
        torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(calls):
        run()
    if on_gpu:
        torch.cuda.synchronize()
    return (time.perf_counter() - start) / calls


def with_channels_last(x: torch.Tensor) -> torch.Tensor:
    formats = {4: torch.channels_last, 5: torch.channels_last_3d}
    return x.to(memory_format=formats.get(x.dim(), torch.preserve_format))


def prepared(name: str, options: argparse.Namespace) -> tuple[Row, dict[str, Run]]:
    on_gpu = options.device != "cpu"
    model = networks.Network(name).to(options.device)
    inputs = [x.to(options.device) for x in model.draw(options.batch).values()]
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        expected = copy.deepcopy(model)(*inputs)  # Some models would keep tables in f32.
    dtype = getattr(torch, options.dtype)
    for weight in model.to(dtype).parameters():
        weight.data = with_channels_last(weight.data)
    inputs = [x.to(dtype) if x.is_floating_point() else x for x in inputs]
    inputs = [with_channels_last(x) for x in inputs]

    row: Row = {"name": name, "first_result": {}, "errors": {}}
    runs = {}
    for contender in (options.ours, *options.peers.split(",")):
        start = time.perf_counter()
        run = CONTENDERS[contender](model, inputs, options.threads)
        error = (run().float() - expected).abs().max() / expected.abs().max()
        row["errors"][contender] = error.item()
        row["first_result"][contender] = time.perf_counter() - start
        is_captured = on_gpu and name not in networks.UNCAPTURABLE and contender != "provider"
        runs[contender] = graphed(run) if is_captured else run
    row["is_right"] = row["errors"][options.ours] <= (2e-2 if on_gpu else 1e-4)
    return row, runs


def measure(name: str, options: argparse.Namespace, all_prepared: Any) -> Row:
    """In a process of its own."""
    torch.set_num_threads(options.threads)
    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = True
    shapejit.configure(threads=options.threads)
    try:
        row, runs = prepared(name, options)
    except Exception:
        return {"name": name, "failure": traceback.format_exc()}
    finally:
        all_prepared.wait()
    with turn():
        rounds = [[seconds(run, options) for run in runs.values()] for _ in range(options.rounds)]
    times = dict(zip(runs, map(statistics.median, zip(*rounds, strict=True)), strict=True))
    best = min(time for contender, time in times.items() if contender != options.ours)
    return row | {"seconds": times, "ratio": best / times[options.ours]}


def print_row(row: Row) -> None:
    if "failure" in row:
        print(f"{row['name']} failed:\n{row['failure']}", flush=True)
        return
    times = (f"{contender} {time * 1e3:.3f}" for contender, time in row["seconds"].items())
    firsts = ", ".join(f"{time:.1f}" for time in row["first_result"].values())
    verdict = f"off by {[*row['errors'].values()][0]:.0e}{'' if row['is_right'] else ', WRONG'}"
    print(f"{row['name']:<30}{row['ratio']:5.2f}  {', '.join(times)} ms;", end=" ")
    print(f"first results {firsts} s; {verdict}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--model",
        default="resnet50",
        help=f"names with commas between them, or one of {', '.join(networks.LISTS)}",
    )
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--dtype", default="float32", choices=["float32", "float16"])
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--ours", default="shapejit", choices=["shapejit", "provider"])
    parser.add_argument("--peers", help=f"some of {','.join(CONTENDERS)}")
    parser.add_argument("--jobs", type=int, default=1, help="networks to compile side by side")
    parser.add_argument("--json", type=Path, help="where the results go")
    options = parser.parse_args()
    others = ",onnxruntime,openvino" if options.device == "cpu" else ""
    options.peers = options.peers or f"eager,inductor{others}"
    names = networks.LISTS.get(options.model, options.model.split(","))
    print(f"{options.dtype}, batch {options.batch}, {options.device}; PyTorch {torch.__version__}")

    rows: list[Row] = []
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["__main__"])
    with context.Manager() as manager:
        for first in range(0, len(names), options.jobs):
            together = names[first : first + options.jobs]
            barrier = manager.Barrier(len(together))
            with ProcessPoolExecutor(len(together), context) as pool:
                for row in pool.map(
                    partial(measure, options=options, all_prepared=barrier), together
                ):
                    print_row(row)
                    rows.append(row)
            if options.json:
                options.json.write_text(json.dumps(rows, indent=2))
    if ratios := [row["ratio"] for row in rows if "ratio" in row]:
        print(f"Against the best peer: {statistics.geometric_mean(ratios):.2f} ({min(ratios):.2f})")
    if not all(row.get("is_right") for row in rows):
        raise SystemExit("a network failed, or was wrong")


if __name__ == "__main__":
    main()
