"""Adds ncnn, which has only a Python package, to the results for a list of f32 convolutions.

Both run each layer with bias and ReLU, in turns. shapejit is checked and timed by its tool. ncnn
gets prepacked weights, its own packed layout on both sides, and the better of its Winograd and
direct kernels; its result is checked against NumPy.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import ncnn
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
NAME = f"ncnn {ncnn.__version__}"
ROUNDS = 7
CALLS_PER_ROUND = 7


@dataclass
class Layer:
    """A square convolution of one image, with random operands."""

    x: Floats
    w: Floats
    bias: Floats
    stride: int
    pad: int

    @staticmethod
    def parse(line: str) -> "Layer":
        fields = dict(word.split("=") for word in line.split()[1:])
        _, channels, height, width = map(int, fields["x"].split("x"))
        filters, side = int(fields["k"]), int(fields["kernel"].split("x")[0])
        random = np.random.default_rng(1)
        x, w, bias = (
            random.uniform(-1, 1, shape).astype(np.float32)
            for shape in ((channels, height, width), (filters, channels, side, side), (filters,))
        )
        return Layer(x, w, bias, int(fields.get("stride", 1)), int(fields.get("pad", 0)))

    def last_pixel(self, rows: int, columns: int) -> Floats:
        padded = np.pad(self.x, ((0, 0), (self.pad, self.pad), (self.pad, self.pad)))
        top, left, side = (rows - 1) * self.stride, (columns - 1) * self.stride, self.w.shape[2]
        window = padded[:, top : top + side, left : left + side]
        return np.asarray(np.maximum(np.tensordot(self.w, window, 3) + self.bias, 0), np.float32)


def load_net(layer: Layer, winograd: bool) -> ncnn.Net:
    net = ncnn.Net()
    net.opt.num_threads = 1
    net.opt.use_vulkan_compute = False
    net.opt.use_winograd_convolution = winograd
    filters, _, side, _ = layer.w.shape
    with tempfile.TemporaryDirectory() as folder:
        graph, weights = Path(folder, "net.param"), Path(folder, "net.bin")
        # The shape hints (-23330) let ncnn choose its Winograd size for this image.
        channels, height, width = layer.x.shape
        rows, columns = ((n + 2 * layer.pad - side) // layer.stride + 1 for n in (height, width))
        graph.write_text(
            f"7767517\n2 2\nInput input 0 1 x -23330=4,3,{width},{height},{channels}\n"
            f"Convolution conv 1 1 x y -23330=4,3,{columns},{rows},{filters} 0={filters} 1={side} "
            f"3={layer.stride} 4={layer.pad} 5=1 6={layer.w.size} 9=1\n"
        )
        weights.write_bytes(bytes(4) + layer.w.tobytes() + layer.bias.tobytes())
        if net.load_param(str(graph)) != 0 or net.load_model(str(weights)) != 0:
            raise RuntimeError("ncnn could not load the layer")
    return net


def ncnn_timer(layer: Layer, winograd: bool) -> Callable[[], float]:
    """Checks ncnn's result, and returns a function that measures the seconds of a call."""
    net = load_net(layer, winograd)
    pool = ncnn.PoolAllocator()
    lanes = 16 if "avx512vl" in Path("/proc/cpuinfo").read_text() else 8
    x = ncnn.convert_packing(ncnn.Mat(layer.x), lanes if len(layer.x) % lanes == 0 else 1)

    def run(keep_packed: bool) -> ncnn.Mat:
        with net.create_extractor() as extractor:
            extractor.set_blob_allocator(pool)
            extractor.set_workspace_allocator(pool)
            extractor.input("x", x)
            return extractor.extract("y", int(keep_packed))[1]

    y = np.array(run(keep_packed=False))
    np.testing.assert_allclose(y[:, -1, -1], layer.last_pixel(*y.shape[1:]), atol=0.02)

    def measure() -> float:
        seconds = []
        for _ in range(CALLS_PER_ROUND):
            start = time.perf_counter()
            run(keep_packed=True)
            seconds.append(time.perf_counter() - start)
        return statistics.median(seconds)

    return measure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="shapejit-compare's JSON, of one thread")
    parser.add_argument("--tool", default="build/shapejit")
    arguments = parser.parse_args()
    results = json.loads(arguments.results.read_text())

    def our_seconds(line: str) -> float:
        command = [arguments.tool, "bench", line, "--json", "--threads=1", "--cache", ""]
        output = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
        return float(json.loads(output)["rows"][0]["seconds"])

    print(f"{'row':<16} {'ours, us':>10} {'ncnn, us':>10} {'best peer':>10} {'ratio':>6}")
    totals, ratios = np.zeros(3), []
    for row in results["manifests"][0]["rows"]:
        layer = Layer.parse(row["problem"])
        peers = [ncnn_timer(layer, winograd) for winograd in (True, False)]
        samples = [
            [our_seconds(row["problem"]), *(peer() for peer in peers)] for _ in range(ROUNDS)
        ]
        ours_now, *theirs = np.median(samples, axis=0)
        # The host's speed drifts, so it is the ratio that joins the earlier times.
        ours = row["times"]["shapejit"]["seconds"]
        row["times"][NAME] = {"seconds": ours * min(theirs) / ours_now}
        best = min(time["seconds"] for name, time in row["times"].items() if name != "shapejit")
        times = np.array([ours, row["times"][NAME]["seconds"], best]) * 1e6
        totals += row["count"] * times
        ratios.append(best / ours)
        print(f"{row['name']:<16}", *(f"{time:>10.1f}" for time in times), f"{best / ours:>6.2f}")
    arguments.results.write_text(json.dumps(results, indent=2))
    print(f"{'sum by count':<16}", *(f"{time:>10.1f}" for time in totals), end=" ")
    print(f"{totals[2] / totals[0]:>6.2f}  worst {min(ratios):.2f}; {NAME}")


if __name__ == "__main__":
    main()
