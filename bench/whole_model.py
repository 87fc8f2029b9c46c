"""Times a whole network: shapejit.torch against torch.compile and the other peers.

The weights are random. On the CPU all run on one thread, and on a GPU in a CUDA graph. A ratio is a
time over that of shapejit.
"""

import argparse
import copy
import io
import statistics
import time
import warnings
from collections.abc import Callable
from typing import Any

import timm
import torch
import torch._inductor.config
from torch.fx.experimental.optimization import fuse

import shapejit.torch

Run = Callable[[], Any]


def exported(model: Any, x: Any) -> bytes:
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(model, (x,), file, input_names=["x"], dynamo=False)
    return file.getvalue()


def openvino(model: bytes, x: Any) -> Run:
    import openvino

    core = openvino.Core()
    # It would otherwise compute in bf16 where the CPU can.
    options = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32"}
    request = core.compile_model(core.read_model(model), "CPU", options).create_infer_request()
    return lambda: torch.from_numpy(request.infer([x.numpy()], share_inputs=True)[0])


def onnx_runtime(model: bytes, x: Any) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options)
    inputs = {"x": x.numpy()}
    return lambda: torch.from_numpy(session.run(None, inputs)[0])


def graphed(run: Run) -> Run:
    for _ in range(3):
        run()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = run()

    def replay() -> Any:
        graph.replay()
        return y

    return replay


def contenders(model: Any, x: Any) -> dict[str, Run]:
    # PyTorch's convolutions use tf32 on a GPU unless told not to.
    rounds = x.is_cuda and x.dtype == torch.float32
    fast = shapejit.torch.optimize(model, x, math="tf32" if rounds else None)
    folded = fuse(model)
    last = copy.deepcopy(folded).to(memory_format=torch.channels_last)
    x_last = x.contiguous(memory_format=torch.channels_last)
    compiled = torch.compile(copy.deepcopy(model).to(memory_format=torch.channels_last))
    runs: dict[str, Run] = {
        "shapejit": lambda: fast(x_last),
        "torch.compile, frozen": lambda: compiled(x_last),
        "PyTorch, norms folded": lambda: folded(x),
        "PyTorch, also channels-last": lambda: last(x_last),
    }
    if rounds:
        strict = shapejit.torch.optimize(model, x)
        runs["shapejit, strict f32"] = lambda: strict(x_last)
    if x.is_cuda:
        return {name: graphed(run) for name, run in runs.items()}
    with warnings.catch_warnings(action="ignore"):
        frozen = torch.jit.optimize_for_inference(torch.jit.trace(model, x))
    onnx_model = exported(model, x)
    return runs | {
        "PyTorch, frozen for oneDNN": lambda: frozen(x),
        "ONNX Runtime": onnx_runtime(onnx_model, x),
        "OpenVINO": openvino(onnx_model, x),
    }


def seconds(run: Run, on_gpu: bool) -> float:
    """After a call that is not timed, which leaves the caches as a steady service has them."""
    calls = 50 if on_gpu else 1
    run().cpu()
    start = time.perf_counter()
    for _ in range(calls):
        y = run()
    y.cpu()
    return (time.perf_counter() - start) / calls


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="resnet50", help="its name in timm")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--dtype", default="float32", choices=["float32", "float16"])
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=41)
    arguments = parser.parse_args()
    on_gpu = arguments.device != "cpu"
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = True
    torch._inductor.config.freezing = True
    shapejit.configure(threads=1)

    model = timm.create_model(arguments.model).eval()
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            torch.nn.init.uniform_(module.weight, 0.5, 1)  # timm starts some at 0.
    x = torch.randn(arguments.batch, 3, 224, 224)
    expected = model(x[:1])
    where = {"device": arguments.device, "dtype": getattr(torch, arguments.dtype)}
    runs = contenders(model.to(**where), x.to(**where))
    tolerance = expected.abs().max().item() * (2e-2 if on_gpu else 1e-4)
    for run in runs.values():
        torch.testing.assert_close(run()[:1].float().cpu(), expected, atol=tolerance, rtol=0)

    rounds = [[seconds(run, on_gpu) for run in runs.values()] for _ in range(arguments.rounds)]
    medians = [statistics.median(samples) for samples in zip(*rounds, strict=True)]
    case = f"{arguments.model}, {arguments.dtype}, batch {arguments.batch}"
    print(f"{case}, on {arguments.device}; PyTorch {torch.__version__}")
    for name, median in zip(runs, medians, strict=True):
        print(f"{name:<30}{median * 1e3:>9.3f} ms{median / medians[0]:>7.2f}")
    best = min(t for name, t in zip(runs, medians, strict=True) if not name.startswith("shapejit"))
    print(f"{'The best peer':<30}{best * 1e3:>9.3f} ms{best / medians[0]:>7.2f}")


if __name__ == "__main__":
    main()
