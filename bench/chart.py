"""Draws the README's chart from the JSON of scripts/bench. Lists with no results are left out."""

import argparse
import json
import statistics
from pathlib import Path

import matplotlib.pyplot as plt

# By the results' file names. True marks a network, whose figure is a ratio of sums.
LISTS = {
    "resnet50-cuda-f16-1": ("ResNet-50, f16, batch 1", True),
    "resnet50-cuda-f16-32": ("ResNet-50, f16, batch 32", True),
    "resnet50-cuda-f16-1-apart": ("The same between foreign kernels, batch 1", True),
    "resnet50-cuda-f16-32-apart": ("The same between foreign kernels, batch 32", True),
    "resnet50-cuda-tf32-1": ("ResNet-50, tf32, batch 1", True),
    "resnet50-cuda-tf32-32": ("ResNet-50, tf32, batch 32", True),
    "resnet50-cuda-s8-32": ("ResNet-50, s8, batch 32", True),
    "gemm_transformer-cuda-tf32": ("Transformer products, tf32", False),
    "gemm_transformer-cuda-bf16": ("Transformer products, bf16", False),
    "transpose_ttc57-cuda-f32": ("Large transposes, f32", False),
    "local-cuda": ("Locally connected, f32", False),
    "vgg16-cpu": ("VGG-16, f32", True),
    "resnet50-cpu": ("ResNet-50, f32", True),
    "resnet50-cpu-u8": ("ResNet-50, u8", True),
    "gemm_small-cpu-f32": ("Small products, f32", False),
    "transpose_ttc57-cpu": ("Large transposes, f32", False),
    "local-cpu": ("Locally connected, f32", False),
}


def ratios_of(file: Path, is_network: bool) -> tuple[list[float], float]:
    """The best peer's time over shapejit's, for each row and for the whole list."""
    ours, theirs = [], []
    for row in json.loads(file.read_text())["manifests"][0]["rows"]:
        seconds = {name: row["count"] * time["seconds"] for name, time in row["times"].items()}
        ours.append(seconds.pop("shapejit"))
        theirs.append(min(seconds.values()))
    rows = [peer / own for peer, own in zip(theirs, ours, strict=True)]
    return rows, sum(theirs) / sum(ours) if is_network else statistics.geometric_mean(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="the folder of JSON files")
    parser.add_argument("chart", type=Path, help="the file to write, such as docs/speed.svg")
    arguments = parser.parse_args()
    files = [file for name in LISTS if (file := arguments.results / f"{name}.json").exists()]
    if not files:
        parser.error(f"{arguments.results} has no results of scripts/bench")

    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "shapejit", "font.size": 9})
    figure, axes = plt.subplots(figsize=(8, 0.8 + 0.27 * len(files)), layout="constrained")
    for file in files:
        title, is_network = LISTS[file.stem]
        rows, whole = ratios_of(file, is_network)
        label = f"{'GPU' if 'cuda' in file.stem else 'CPU core'}: {title}    {whole:.2f}"
        colours = ["tab:red" if ratio < 1 else "tab:blue" for ratio in rows]
        axes.scatter(rows, [label] * len(rows), s=14, c=colours, alpha=0.5, linewidths=0)
        axes.scatter([whole], [label], s=150, c="black", marker="|")
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.set_xscale("log")
    ticks = [0.7, 1, 1.5, 2, 3, 5, 10, 20]
    axes.set_xticks(ticks, [f"{tick}x" for tick in ticks])
    axes.minorticks_off()
    axes.invert_yaxis()
    axes.set_xlabel("Speed over the best peer. A dot is one shape, and a bar the whole list.")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(arguments.chart, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
