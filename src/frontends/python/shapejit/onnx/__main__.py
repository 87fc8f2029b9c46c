"""Prints the manifest of an ONNX model's products and transposes, or times the model."""

import argparse
import itertools
import re
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy
import onnx
from google.protobuf.message import DecodeError

from ._manifest import manifest, word
from ._model import Model
from ._shapes import infer


def _dim(text: str) -> tuple[str, list[int]]:
    if not (match := re.fullmatch(r"(.+)=([1-9][0-9]{0,14}(?:,[1-9][0-9]{0,14})*)", text)):
        raise argparse.ArgumentTypeError(f"expected NAME=N or NAME=N,N,..., got {text!r}")
    return match[1], [int(value) for value in match[2].split(",")]


def _combinations(dims: dict[str, list[int]]) -> Iterator[dict[str, int]]:
    """Prints each as a comment."""
    for values in itertools.product(*dims.values()):
        chosen = dict(zip(dims, values, strict=True))
        if chosen:
            print("#", *(f"{word(name)}={value}" for name, value in chosen.items()))
        yield chosen


def _print_times(arguments: argparse.Namespace, dims: dict[str, list[int]]) -> None:
    from ._bench import Comparison

    given = dict(numpy.load(arguments.inputs)) if arguments.inputs else {}
    comparison = Comparison(arguments.model, arguments.target, arguments.threads)
    print(comparison.report)
    for chosen in _combinations(dims):
        print(comparison.at(chosen, given))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m shapejit.onnx", description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument(
        "--dim",
        type=_dim,
        action="append",
        default=[],
        metavar="NAME=N[,N...]",
        help="values for a symbolic dimension; every combination gets its lines",
    )
    timing = parser.add_argument_group("timing")
    timing.add_argument("--bench", action="store_true", help="time it with and without shapejit")
    timing.add_argument("--target", default="cpu", help="cpu, cuda or cuda:N")
    timing.add_argument("--threads", type=int, default=0, help="of both; all cores if left out")
    timing.add_argument("--inputs", type=Path, help="an .npz file, in place of made-up inputs")
    arguments = parser.parse_args()
    try:
        model = Model(arguments.model)
    except (OSError, DecodeError) as error:
        parser.error(f"cannot read {arguments.model} as an ONNX model: {error}")
    if not model.proto.graph.node:
        parser.error(f"{arguments.model} holds no ONNX graph")
    symbols, dims = model.symbols, dict(arguments.dim)
    if unknown := dims.keys() - symbols:
        parser.error(f"the model has no dimension {min(unknown)!r}; it has {sorted(symbols)}")
    if (unset := symbols - dims.keys()) and not arguments.inputs:
        outcome = "; each is 1" if arguments.bench else ""
        print(f"shapejit.onnx: no --dim for {sorted(unset)}{outcome}", file=sys.stderr)
    if arguments.bench:
        try:
            _print_times(arguments, dims)
        except Exception as error:  # ONNX Runtime's own have no other base in common.
            parser.exit(1, f"shapejit.onnx: {error}\n")
        return
    for chosen in _combinations(dims):
        try:
            graph = infer(model, chosen)
        except onnx.shape_inference.InferenceError as error:
            parser.error(f"cannot infer the shapes of {arguments.model}: {error}")
        print(*manifest(model.proto, graph), sep="\n")


if __name__ == "__main__":
    main()
