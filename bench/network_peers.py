"""Each way to run a network. All take the model, its inputs and a count of threads."""

import copy
import io
import warnings
from collections.abc import Callable, Sequence
from functools import partial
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


def onnx_runtime_of(file: bytes, threads: int) -> Callable[..., Tensor]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Its threads would otherwise go on spinning while the next contender is timed.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(file, options)
    return lambda *inputs: torch.from_numpy(session.run(None, _named(inputs))[0])


def openvino_of(file: bytes, threads: int) -> Callable[..., Tensor]:
    import openvino

    core = openvino.Core()
    # It would otherwise compute in bf16 where the CPU can.
    options = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
    request = core.compile_model(core.read_model(file), "CPU", options).create_infer_request()
    sharing = {"share_inputs": True, "share_outputs": True}
    return lambda *inputs: torch.from_numpy(request.infer(_named(inputs), **sharing)[0])


def _named(inputs: Sequence[Tensor]) -> dict[str, Any]:
    return {f"input{index}": x.numpy() for index, x in enumerate(inputs)}


def through_onnx(
    load: Callable[[bytes, int], Callable[..., Tensor]],
    model: nn.Module,
    inputs: Sequence[Tensor],
    threads: int,
) -> Run:
    file, dense = io.BytesIO(), tuple(x.contiguous() for x in inputs)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(model, dense, file, input_names=list(_named(dense)), dynamo=False)
    return partial(load(file.getvalue(), threads), *dense)


CONTENDERS: dict[str, Callable[[nn.Module, Sequence[Tensor], int], Run]] = {
    "shapejit": with_shapejit,
    "eager": eager,
    "inductor": inductor,
    "onnxruntime": partial(through_onnx, onnx_runtime_of),
    "openvino": partial(through_onnx, openvino_of),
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
