"""Times a model with and without the provider."""

import statistics
import time
from pathlib import Path
from typing import Any

import numpy
import onnxruntime
from numpy.typing import NDArray

from ._session import report, session

Arrays = dict[str, NDArray[Any]]

_SECONDS = 5
_NUMPY_NAMES = {"float": "float32", "double": "float64"}


def _random_inputs(model: onnxruntime.InferenceSession, dims: dict[str, int]) -> Arrays:
    """Integers are 1, which suits tokens and masks alike."""
    random = numpy.random.default_rng(0)
    arrays: Arrays = {}
    for given in model.get_inputs():
        name = given.type.removeprefix("tensor(").removesuffix(")")
        try:
            dtype = numpy.dtype(_NUMPY_NAMES.get(name, name))
        except TypeError:
            raise ValueError(f"cannot make up {given.name}, which is a {given.type}") from None
        shape = [
            extent if isinstance(extent, int) else dims.get(extent or f"{given.name}:{axis}", 1)
            for axis, extent in enumerate(given.shape)
        ]
        values = random.random(shape) if dtype.kind == "f" else numpy.ones(shape)
        arrays[given.name] = numpy.asarray(values, dtype)
    return arrays


def _difference(ours: Any, theirs: Any) -> float:
    """As a share of the largest value."""
    if not isinstance(theirs, numpy.ndarray) or theirs.dtype.kind not in "biuf" or not theirs.size:
        return 0
    if ours.shape != theirs.shape:
        return numpy.inf
    exact = theirs.astype(float)
    return float(abs(ours - exact).max() / (abs(exact).max() or 1))


class Comparison:
    def __init__(self, model: Path, target: str, threads: int) -> None:
        def options() -> onnxruntime.SessionOptions:
            made = onnxruntime.SessionOptions()
            made.intra_op_num_threads = threads
            # Its threads would otherwise go on spinning while the other session is timed.
            made.add_session_config_entry("session.force_spinning_stop", "1")
            return made

        providers = ["CPUExecutionProvider"]
        if target != "cpu" and "CUDAExecutionProvider" in onnxruntime.get_available_providers():
            providers.insert(0, "CUDAExecutionProvider")
        self._names = f"shapejit on {target}", providers[0]
        self._sessions = (
            session(model, options(), target=target),
            onnxruntime.InferenceSession(model, options(), providers),
        )
        self.report = report(model, target=target)

    def at(self, dims: dict[str, int], given: Arrays) -> str:
        inputs = _random_inputs(self._sessions[1], dims) | given
        times: tuple[list[float], list[float]] = [], []
        results: list[Any] = [None, None]
        while len(times[0]) < 4 or (len(times[0]) < 200 and sum(times[1]) < _SECONDS):
            for index, contender in enumerate(self._sessions):
                start = time.perf_counter()
                results[index] = contender.run(None, inputs)
                times[index].append(time.perf_counter() - start)
        ours, theirs = (statistics.median(own[1:]) * 1e3 for own in times)
        return (
            f"{self._names[0]}: {ours:.3f} ms, after a first run of {times[0][0]:.2f} s\n"
            f"{self._names[1]}: {theirs:.3f} ms\n"
            f"shapejit is {theirs / ours:.2f} times as fast. The results differ by "
            f"{max(map(_difference, *results)):.0e} of the largest value."
        )
