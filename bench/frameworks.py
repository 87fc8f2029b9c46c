"""Compares shapejit with PyTorch, XLA and NumPy, on all but convolutions and products.

shapejit-compare runs first, for shapejit's times and the roofline, and takes any other option.
"""

import argparse
import json
import os
import statistics
import subprocess
from pathlib import Path
from typing import Any

import torch

from framework_cases import Local, parse
from framework_layers import OPERATIONS, Layer
from framework_peers import PEERS, Case

Row = dict[str, Any]


def case_of(row: Row) -> Case:
    line = row["problem"]
    return Layer(line, row["operands"]) if line.split()[0] in OPERATIONS else parse(line)


def report(label: str, ratios: dict[str, float]) -> None:
    worst = min(ratios, key=ratios.__getitem__)
    mean = statistics.geometric_mean(ratios.values())
    print(f"{label:<24} geometric mean {mean:.2f}; worst {ratios[worst]:.2f} ({worst})")


def print_table(rows: list[Row]) -> None:
    times = {
        row["name"]: {name: time["seconds"] for name, time in row["times"].items()} for row in rows
    }
    ours = {name: peers.pop("shapejit") for name, peers in times.items()}
    for row in rows:
        times[row["name"]]["best peer"] = min(times[row["name"]].values())
        if "roofline_seconds" in row:
            times[row["name"]]["roofline"] = row["roofline_seconds"]
    columns = list(times[rows[0]["name"]])
    print(f"\n{'us':<32}{'shapejit':>10}", *(f"{column:>14}" for column in columns))
    for name, peers in times.items():
        print(
            f"{name:<32}{ours[name] * 1e6:>10.2f}",
            *(f"{peers[column] * 1e6:>14.2f}" for column in columns),
        )
    for column in columns:
        report(column, {name: peers[column] / ours[name] for name, peers in times.items()})
        if tuned := {row["name"]: row["tuned"]["seconds"] for row in rows if "tuned" in row}:
            report("  tuned", {name: times[name][column] / tuned[name] for name in tuned})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--peers", default="eager", help=f"some of {','.join(PEERS)}")
    parser.add_argument("--json", required=True, type=Path, help="where the results go")
    parser.add_argument("--compare", default="build/shapejit-compare")
    parser.add_argument("--terabytes", type=float, default=4, help="a second, for a GPU's roofline")
    parser.add_argument("--teraflops", type=float, default=55, help="likewise")
    arguments, others = parser.parse_known_args()
    command = [arguments.compare, *others, "--target", arguments.target, "--json", arguments.json]
    subprocess.run(command, check=True)
    results = json.loads(arguments.json.read_text())

    device = "cuda" if arguments.target.startswith("cuda") else "cpu"
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    torch.set_num_threads(1)
    if device == "cuda":
        torch.cuda.set_stream(torch.cuda.Stream())  # The default one cannot be captured.
    rows = [row for manifest in results["manifests"] for row in manifest["rows"]]
    cases = [*map(case_of, rows)]
    for peer in arguments.peers.split(","):
        for row, seconds in zip(rows, PEERS[peer](cases, device), strict=True):
            row["times"][peer] = {"seconds": seconds}
        arguments.json.write_text(json.dumps(results, indent=2))
    for row, case in zip(rows, cases, strict=True):
        if isinstance(case, Local) and device == "cuda":
            moving = case.elements * case.dtype.itemsize / arguments.terabytes
            multiplying = 2 * case.outputs * case.depth / arguments.teraflops
            row["roofline_seconds"] = max(moving, multiplying) * 1e-12 + 1e-6
    arguments.json.write_text(json.dumps(results, indent=2))
    print(f"\nPyTorch {torch.__version__}")
    for manifest in results["manifests"]:
        print_table(manifest["rows"])


if __name__ == "__main__":
    main()
