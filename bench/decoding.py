"""Times SmolLM2-135M-Instruct, a token at a time on one thread, beside ONNX Runtime and PyTorch.

Each contender reads a prompt, and then the same text with its own cache of keys and values. So one
pass gives both the tokens a second and the perplexity. The passes take turns, after one to warm up.
"""

import argparse
import io
import statistics
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
import transformers
from torch import Tensor

import shapejit
from framework_peers import turn
from network_peers import session_options

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT_TOKENS = 16
TEXT = (
    "The river rises in the hills to the north of the town, and for most of the year it is "
    "shallow enough to cross on foot. In spring the snow melts, and the water covers the fields "
    "on both sides of the old stone bridge. The farmers have learned to wait. They plant late, in"
    " soil that the flood has made rich, and they keep their cattle on the higher ground until "
    "the end of May. A mill stood by the bridge for two hundred years. It closed when the railway"
    " came, since flour from the city was cheaper, and today the building is a school. The "
    "children eat their lunch beside the wheel, which still turns when the water is high."
)

# From runs of tokens to the logits after each run.
Decoder = Callable[[list[Tensor]], Iterator[Tensor]]


def loaded(**options: Any) -> Any:
    return transformers.AutoModelForCausalLM.from_pretrained(MODEL, **options).eval()


def decode_in_pytorch(forward: Any, runs: list[Tensor]) -> Iterator[Tensor]:
    cache = transformers.DynamicCache()
    for run in runs:
        yield forward(input_ids=run, past_key_values=cache, use_cache=True).logits[0, -1]


def through_backend(**options: int) -> Decoder:
    compiled = torch.compile(loaded(), backend="shapejit", options=options, dynamic=True)
    return partial(decode_in_pytorch, compiled)


class Step(torch.nn.Module):
    """The model, with its cache as plain tensors: the keys and the values of each layer."""

    def __init__(self) -> None:
        super().__init__()
        self.model = loaded(dtype=torch.float32)

    def forward(self, tokens: Tensor, *past: Tensor) -> list[Tensor]:
        cache = transformers.DynamicCache()
        for layer, pair in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(*pair, layer)
        logits = self.model(input_ids=tokens, past_key_values=cache, use_cache=True).logits
        return [logits, *(own for layer in cache.layers for own in (layer.keys, layer.values))]


def through_onnx_runtime() -> Decoder:
    import onnxruntime

    step, file = Step(), io.BytesIO()
    config = step.model.config
    names = [f"past{i}" for i in range(2 * config.num_hidden_layers)]
    past = torch.zeros(1, config.num_key_value_heads, 3, config.head_dim)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            step,
            (torch.ones(1, 2, dtype=torch.int64), *(past.clone() for _ in names)),
            file,
            input_names=["tokens", *names],
            dynamic_axes={"tokens": {1: "new"}, **{name: {2: "old"} for name in names}},
            dynamo=False,
        )
    session = onnxruntime.InferenceSession(file.getvalue(), session_options(1))

    def decode(runs: list[Tensor]) -> Iterator[Tensor]:
        cache = [past[:, :, :0].numpy()] * len(names)
        for run in runs:
            given = dict(zip(names, cache, strict=True), tokens=run.numpy())
            logits, *cache = session.run(None, given)
            yield torch.from_numpy(logits[0, -1])

    return decode


CONTENDERS: dict[str, Callable[[], Decoder]] = {
    "onnxruntime, f32": through_onnx_runtime,
    "eager, bf16": lambda: partial(decode_in_pytorch, loaded()),
    "shapejit, bf16": through_backend,
    "shapejit, 8 bits": partial(through_backend, weight_bits=8),
    "shapejit, 4 bits": partial(through_backend, weight_bits=4),
}


def one_pass(decode: Decoder, tokens: Tensor) -> tuple[float, float]:
    """Tokens a second, and the perplexity."""
    runs = [tokens[:, :PROMPT_TOKENS], *tokens[:, PROMPT_TOKENS:-1].split(1, dim=1)]
    steps = decode([run.clone(memory_format=torch.contiguous_format) for run in runs])
    logits = [next(steps)]
    start = time.perf_counter()
    logits += steps
    rate = (len(runs) - 1) / (time.perf_counter() - start)
    loss = torch.nn.functional.cross_entropy(torch.stack(logits).float(), tokens[0, PROMPT_TOKENS:])
    return rate, float(loss.exp())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    shapejit.configure(threads=1)
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    torch._dynamo.config.recompile_limit = 3 * len(CONTENDERS)
    tokens = transformers.AutoTokenizer.from_pretrained(MODEL)(TEXT, return_tensors="pt").input_ids
    decoders = {name: make() for name, make in CONTENDERS.items()}
    perplexities = [one_pass(decode, tokens)[1] for decode in decoders.values()]
    with turn():
        passes = [[one_pass(own, tokens)[0] for own in decoders.values()] for _ in range(rounds)]
    rates = [*map(statistics.median, zip(*passes, strict=True))]
    print(f"{tokens.numel()} tokens{'a second':>20}{'ratio':>8}{'perplexity':>12}")
    for name, rate, perplexity in zip(decoders, rates, perplexities, strict=True):
        print(f"{name:<20}{rate:10.1f}{rate / rates[0]:8.2f}{perplexity:12.2f}")


if __name__ == "__main__":
    main()
