"""Draws the README's chart from the JSON of scripts/bench. Lists with no results are left out."""

import argparse
import json
from pathlib import Path

import matplotlib.pyplot as plt

# By the results' file names.
TITLES = {
    "networks-cuda-1": "GPU, f16, batch 1",
    "networks-cuda-32": "GPU, f16, batch 32",
    "networks-cpu": "One CPU core, f32, batch 1",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="the folder of JSON files")
    parser.add_argument("chart", type=Path, help="the file to write, such as docs/speed.svg")
    arguments = parser.parse_args()
    files = [file for name in TITLES if (file := arguments.results / f"{name}.json").exists()]
    if not files:
        parser.error(f"{arguments.results} has no results of scripts/bench")

    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "shapejit", "font.size": 9})
    lists = [json.loads(file.read_text()) for file in files]
    names = list(dict.fromkeys(row["name"] for rows in lists for row in rows))
    size = (9, 1 + 0.24 * len(names))
    figure, panels = plt.subplots(
        1, len(files), figsize=size, sharex=True, sharey=True, squeeze=False, layout="constrained"
    )
    for file, rows, axes in zip(files, lists, panels[0], strict=True):
        ratios = [row["ratio"] for row in rows]
        colours = ["tab:red" if ratio < 1 else "tab:blue" for ratio in ratios]
        bars = axes.barh([names.index(row["name"]) for row in rows], ratios, color=colours)
        axes.bar_label(bars, fmt="%.2f", padding=2)
        axes.axvline(1, color="grey", linewidth=0.8)
        axes.margins(x=0.15)
        axes.set_title(TITLES[file.stem])
        axes.set_yticks(range(len(names)), names)
        axes.spines[["top", "right"]].set_visible(False)
    panels[0][0].invert_yaxis()
    figure.supxlabel("Speed over the best peer", fontsize=9)
    figure.savefig(arguments.chart, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
