"""Serves MiniLM 200 sentences whose lengths it has not seen, after a warm-up with two others.

A stall is what a sentence takes in the first pass, less what it takes in later ones.
"""

import argparse
import copy
import io
import random
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch._inductor.config

import networks
import shapejit
from framework_peers import turn
from network_peers import onnx_runtime_of, openvino_of

Serve = Callable[..., Any]


def resident_megabytes() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4096 / 1e6


def contenders(model: Any, example: tuple[Any, ...], on_gpu: bool) -> dict[str, Serve]:
    torch._inductor.config.freezing = True
    torch.backends.cuda.enable_cudnn_sdp(False)  # It would build a plan for each length.
    serves = {
        # Inductor asks to write to weights that it only reads, and we would pack ours again.
        "shapejit": torch.compile(copy.deepcopy(model), backend="shapejit", dynamic=True),
        "eager": model,
        "inductor": torch.compile(model, dynamic=True),
    }
    if on_gpu:
        return serves
    file, names = io.BytesIO(), ["input0", "input1"]
    axes = {name: {1: "length"} for name in names}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(model, example, file, input_names=names, dynamic_axes=axes, dynamo=False)
    return serves | {
        "onnxruntime": onnx_runtime_of(file.getvalue(), 1),
        "openvino": openvino_of(file.getvalue(), 1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    device = parser.parse_args().device
    on_gpu = device != "cpu"
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    shapejit.configure(threads=1)
    model = networks.Network("minilm_32").to(device, torch.float16 if on_gpu else torch.float32)
    lengths = random.Random(1).sample(range(4, 257), 202)
    sentences = [tuple(x.to(device) for x in networks.words(n)(1).values()) for n in lengths]
    serves = contenders(model, sentences[0], on_gpu)
    for serve in serves.values():
        for sentence in sentences[:2] * 2:
            serve(*sentence)
    del sentences[:2]

    def seconds(serve: Serve, sentence: tuple[Any, ...]) -> float:
        start = time.perf_counter()
        serve(*sentence)
        if on_gpu:
            torch.cuda.synchronize()
        return time.perf_counter() - start

    with turn():
        growth = dict.fromkeys(serves, 0.0)
        # In each pass the contenders take turns, so that each finds the caches alike.
        passes: list[dict[str, list[float]]] = [{name: [] for name in serves} for _ in range(3)]
        for times in passes:
            for sentence in sentences:
                for name, serve in serves.items():
                    before = resident_megabytes()
                    times[name].append(seconds(serve, sentence))
                    growth[name] += resident_megabytes() - before
    firsts, ours = passes[0], serves["shapejit"]
    later = [*map(min, *(times["shapejit"] for times in passes[1:]))]
    for sentence in sentences[::10]:
        torch.testing.assert_close(
            ours(*sentence), model(*sentence), rtol=0, atol=3e-2 if on_gpu else 1e-4
        )

    for name, own in firsts.items():
        ratio = sum(own) / sum(firsts["shapejit"])
        print(f"{name:<14}{sum(own) * 1e3:>10.1f} ms{ratio:>7.2f}{growth[name]:>8.0f} MB more")
    stalls = sorted(first - best for first, best in zip(firsts["shapejit"], later, strict=True))
    print(f"shapejit's later passes take {sum(later) * 1e3:.1f} ms.", end=" ")
    print(
        f"Its median stall is {stalls[100] * 1e3:.1f} ms, and its longest {stalls[-1] * 1e3:.1f}."
    )


if __name__ == "__main__":
    main()
