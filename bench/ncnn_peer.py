"""Compares shapejit with ncnn, which has only a Python package, on a manifest's f32 convolutions.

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


def load_net(layer: Layer, threads: int, winograd: bool) -> ncnn.Net:
    net = ncnn.Net()
    net.opt.num_threads = threads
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


def ncnn_timer(layer: Layer, threads: int, winograd: bool) -> Callable[[], float]:
    """Checks ncnn's result, and returns a function that measures the seconds of a call."""
    net = load_net(layer, threads, winograd)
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
    parser.add_argument("manifest")
    parser.add_argument("--tool", default="build/shapejit")
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()

    def bench(source: str) -> list[dict[str, str]]:
        command = [arguments.tool, "bench", source, "--json", f"--threads={arguments.threads}"]
        command += [f"--set={field}" for field in ("layout=nchw8", "bias=1", "act=relu")]
        output = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
        return list(json.loads(output)["rows"])

    print(f"{'row':<16} {'ours, us':>10} {'ncnn, us':>10} {'ratio':>6}  ncnn {ncnn.__version__}")
    totals = np.zeros(2)
    for row in bench(arguments.manifest):
        layer = Layer.parse(row["problem"])
        peers = [ncnn_timer(layer, arguments.threads, winograd) for winograd in (True, False)]
        samples = [
            [float(bench(row["problem"])[0]["seconds"]), *(peer() for peer in peers)]
            for _ in range(ROUNDS)
        ]
        ours, *theirs = np.median(samples, axis=0) * 1e6
        totals += int(row["count"]) * np.array([ours, min(theirs)])
        print(f"{row['name']:<16} {ours:>10.1f} {min(theirs):>10.1f} {min(theirs) / ours:>6.2f}")
    print(
        f"{'sum by count':<16} {totals[0]:>10.1f} {totals[1]:>10.1f} {totals[1] / totals[0]:>6.2f}"
    )


if __name__ == "__main__":
    main()
