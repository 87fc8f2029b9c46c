"""Each way to run a network. All take the model, its inputs and a count of threads."""

import copy
import io
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch._inductor.config
from torch import Tensor, nn

Run = Callable[[], Any]


def with_shapejit(model: nn.Module, inputs: Sequence[Tensor], _: int) -> Run:
    compiled = torch.compile(model, backend="shapejit")
    return lambda: compiled(*inputs)


def eager(model: nn.Module, inputs: Sequence[Tensor], _: int) -> Run:
    return lambda: model(*inputs)


def inductor(model: nn.Module, inputs: Sequence[Tensor], _: int) -> Run:
    compiled = torch.compile(copy.deepcopy(model))
    with torch._inductor.config.patch(freezing=True):
        compiled(*inputs)
    return lambda: compiled(*inputs)


def exported(model: nn.Module, inputs: Sequence[Tensor]) -> tuple[bytes, dict[str, Any]]:
    """The model in ONNX, and its inputs by name."""
    file, dense = io.BytesIO(), tuple(x.contiguous() for x in inputs)
    named = {f"input{index}": x.numpy() for index, x in enumerate(dense)}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(model, dense, file, input_names=list(named), dynamo=False)
    return file.getvalue(), named


def onnx_runtime(model: nn.Module, inputs: Sequence[Tensor], threads: int) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Its threads would otherwise go on spinning while the next contender is timed.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    file, named = exported(model, inputs)
    session = onnxruntime.InferenceSession(file, options)
    return lambda: torch.from_numpy(session.run(None, named)[0])


def openvino(model: nn.Module, inputs: Sequence[Tensor], threads: int) -> Run:
    import openvino

    core = openvino.Core()
    # It would otherwise compute in bf16 where the CPU can.
    options = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
    file, named = exported(model, inputs)
    request = core.compile_model(core.read_model(file), "CPU", options).create_infer_request()
    return lambda: torch.from_numpy(request.infer(named, share_inputs=True, share_outputs=True)[0])


CONTENDERS = {
    "shapejit": with_shapejit,
    "eager": eager,
    "inductor": inductor,
    "onnxruntime": onnx_runtime,
    "openvino": openvino,
}


def graphed(run: Run) -> Run:
    for _ in range(3):
        run()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = run()

    # The run keeps alive the weights that the graph reads.
    def replay(_: Run = run) -> Any:
        graph.replay()
        return y

    return replay
