"""Times ONNX models as their publishers ship them, on one thread, with the provider and the peers.

After a warm-up with two inputs, each contender serves others whose lengths it has not seen.
"""

import argparse
import random
import time
from collections.abc import Callable
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from torch import Tensor

from framework_peers import turn
from network_peers import onnx_runtime_of, openvino_of, provider_of

Requests = list[tuple[Tensor, ...]]

CONTENDERS = {"provider": provider_of, "onnxruntime": onnx_runtime_of, "openvino": openvino_of}


def sentences() -> Requests:
    lengths = random.Random(1).sample(range(4, 257), 202)
    words = [torch.randint(1000, 30000, (1, length)) for length in lengths]
    return [(ids, torch.ones_like(ids), torch.zeros_like(ids)) for ids in words]


def utterances() -> Requests:
    """Piper puts a blank between phonemes. Of its three scales, the two of noise are 0."""
    lengths = random.Random(1).sample(range(21, 201, 2), 32)
    phonemes = [torch.randint(14, 60, (1, n)) * (torch.arange(n) % 2 == 0) for n in lengths]
    return [(ids, torch.tensor([ids.numel()]), torch.tensor([0.0, 1, 0])) for ids in phonemes]


MINILM, VOICES = "Xenova/all-MiniLM-L6-v2", "rhasspy/piper-voices"
MODELS: dict[str, tuple[str, str, Callable[[], Requests]]] = {
    "minilm": (MINILM, "onnx/model.onnx", sentences),
    "minilm_int8": (MINILM, "onnx/model_quantized.onnx", sentences),
    "piper": (VOICES, "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx", utterances),
}


def compare(name: str) -> None:
    repository, file, draw = MODELS[name]
    model = Path(hf_hub_download(repository, file)).read_bytes()
    torch.manual_seed(0)
    requests = draw()
    serves = {}
    for contender, load in CONTENDERS.items():
        serves[contender] = load(model, 1)
        for request in requests[:2]:
            serves[contender](*request)
    passes = [dict.fromkeys(serves, 0.0) for _ in range(2)]
    errors = dict.fromkeys(serves, 0.0)
    with turn():
        for seconds in passes:
            for request in requests[2:]:
                results = {}
                for contender, serve in serves.items():
                    start = time.perf_counter()
                    results[contender] = serve(*request)
                    seconds[contender] += time.perf_counter() - start
                expected = results["onnxruntime"]
                for contender, y in results.items():
                    is_alike = y.shape == expected.shape
                    error = float((y - expected).norm() / expected.norm()) if is_alike else 1
                    errors[contender] = max(errors[contender], error)
    for contender in serves:
        times = (
            f"{own[contender] * 1e3:>9.0f} ms{own[contender] / own['provider']:>6.2f}"
            for own in passes
        )
        print(f"{name:<12}{contender:<12}", *times, f"{errors[contender]:>9.0e}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=",".join(MODELS), help="names with commas between them")
    torch.set_num_threads(1)
    print(f"{'':<24}{'first pass':>19}{'second pass':>19}  from ONNX Runtime's result")
    for name in parser.parse_args().model.split(","):
        compare(name)


if __name__ == "__main__":
    main()
