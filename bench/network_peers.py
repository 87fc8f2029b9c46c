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

import shapejit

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


def session_options(threads: int) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Its threads would otherwise go on spinning while the next contender is timed.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return options


def _calling(session: Any) -> Callable[..., Tensor]:
    names = [given.name for given in session.get_inputs()]
    return lambda *inputs: torch.from_numpy(
        session.run(None, {name: x.numpy() for name, x in zip(names, inputs, strict=True)})[0]
    )


def onnx_runtime_of(file: bytes, threads: int) -> Callable[..., Tensor]:
    import onnxruntime

    return _calling(onnxruntime.InferenceSession(file, session_options(threads)))


def provider_of(file: bytes, threads: int) -> Callable[..., Tensor]:
    return _calling(shapejit.onnx.session(file, session_options(threads)))


def openvino_of(file: bytes, threads: int) -> Callable[..., Tensor]:
    import openvino

    core = openvino.Core()
    # It would otherwise compute in bf16 where the CPU can.
    options = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
    request = core.compile_model(core.read_model(file), "CPU", options).create_infer_request()
    sharing = {"share_inputs": True, "share_outputs": True}
    return lambda *inputs: torch.from_numpy(
        request.infer([x.numpy() for x in inputs], **sharing)[0]
    )


def exported(model: nn.Module, inputs: Sequence[Tensor]) -> bytes:
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(model, tuple(inputs), file, dynamo=False)
    return file.getvalue()


def with_provider(model: nn.Module, inputs: Sequence[Tensor], threads: int) -> Run:
    """On a GPU its tensors stay there, and a run does not wait, like a CUDA graph's."""
    import onnx
    import onnxruntime
    from onnxruntime.transformers.float16 import convert_float_to_float16

    if not inputs[0].is_cuda:
        return through_onnx(provider_of, model, inputs, threads)
    dense, y = [x.contiguous() for x in inputs], model(*inputs).contiguous()
    # PyTorch exports some networks of halves with mixed types, which ONNX Runtime refuses.
    file = exported(
        copy.deepcopy(model).float(), [x.float() if x.is_floating_point() else x for x in dense]
    )
    if y.dtype == torch.float16:
        file = convert_float_to_float16(onnx.load_from_string(file)).SerializeToString()
    session = shapejit.onnx.session(file, target="cuda")
    binding = session.io_binding()

    def described(x: Tensor) -> tuple[Any, ...]:
        return "cuda", 0, x[:0].cpu().numpy().dtype, x.shape, x.data_ptr()

    for given, x in zip(session.get_inputs(), dense, strict=True):
        binding.bind_input(given.name, *described(x))
    binding.bind_output(session.get_outputs()[0].name, *described(y.zero_()))
    options = onnxruntime.RunOptions()
    options.add_run_config_entry("disable_synchronize_execution_providers", "1")
    torch.cuda.synchronize()
    session.run_with_iobinding(binding)

    def run(_: Sequence[Tensor] = dense) -> Tensor:
        session.run_with_iobinding(binding, options)
        return y

    return run


def through_onnx(
    load: Callable[[bytes, int], Callable[..., Tensor]],
    model: nn.Module,
    inputs: Sequence[Tensor],
    threads: int,
) -> Run:
    dense = [x.contiguous() for x in inputs]
    return partial(load(exported(model, dense), threads), *dense)


CONTENDERS: dict[str, Callable[[nn.Module, Sequence[Tensor], int], Run]] = {
    "shapejit": with_shapejit,
    "provider": with_provider,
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
