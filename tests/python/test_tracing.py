import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.flop_counter import FlopCounterMode

import shapejit
from shapejit.torch import LocallyConnected2d, optimize

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


class Calls(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.fc = nn.Conv2d(4, 4, 3, padding=1), nn.Linear(120, 3)

    def forward(self, x):
        return self.fc(torch.relu(self.conv(x) + x).flatten(1))


def into_out(x):
    out = x.new_empty(2, 4, 5, 5)
    shapejit.matmul(x, x.mT, out=out)
    return out


def quantized(x):
    a = (x * 20).to(torch.int8)
    scales = shapejit.Quantization(x_scale=0.5, x_zero=3, w_scale=x[0, 0, :, 0].abs())
    return shapejit.matmul(a, a[0, 0].t(), quantization=scales, out_dtype=torch.float32)


CALLS = {
    "matmul": lambda x: shapejit.matmul(x, x[0, 0, 0], act="relu") + 1,
    "conv2d": lambda x: shapejit.conv2d(x, x[..., :3, :3], x[:, 0, 0, 0], padding=(1, 0)),
    "channels_last": lambda x: shapejit.conv2d(
        x.permute(0, 3, 1, 2), x.permute(0, 3, 1, 2), padding=1
    ),
    "local2d": lambda x: shapejit.local2d(x, x.permute(1, 2, 3, 0)[None, None, None]),
    "transpose": lambda x: shapejit.transpose(x, (0, -1, 1, 2)).view(2, -1),
    "expression": lambda x: shapejit.matmul(
        x, x.mT, epilogue="acc * tensor + half", operands={"tensor": x[..., :1], "half": 0.5}
    ),
    "out": into_out,
    "quantized": quantized,
}

TRACERS = {
    "jit": lambda module, x: torch.jit.trace(module, x, check_trace=False),
    "make_fx": lambda module, x: make_fx(module)(x),
    "pre_dispatch": lambda module, x: make_fx(module, pre_dispatch=True)(x),
    "symbolic": lambda module, x: make_fx(
        module, tracing_mode="symbolic", _allow_non_fake_inputs=True
    )(x),
    "export": lambda module, x: torch.export.export(module, (x,)).module(),
}


def images(device="cpu"):
    return torch.randn(2, 4, 5, 6, device=device)


def module_named(name, device="cpu"):
    if name == "layer":
        return LocallyConnected2d(4, 2, (5, 6), 3, device=device)
    if name == "optimized":
        return optimize(Block().to(device).eval(), images(device))
    return Calls(CALLS[name])


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("tracer", TRACERS)
@pytest.mark.parametrize("name", [*CALLS, "layer", "optimized"])
def test_a_traced_graph_computes_other_inputs(name, tracer, device):
    module, x = module_named(name, device), images(device)
    graph = TRACERS[tracer](module, images(device))
    torch.testing.assert_close(graph(x), module(x), check_stride=True)


def test_the_local_layers_backward_pass_is_traced_too():
    layer = module_named("layer")

    def gradients(x):
        return torch.autograd.grad(layer(x).square().sum(), (x, layer.weight))

    x = images().requires_grad_()
    torch.testing.assert_close(make_fx(gradients)(images().requires_grad_())(x), gradients(x))


def test_the_local_layer_compiles_whole():
    layer, x = module_named("layer"), images()
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    gradients = [torch.autograd.grad(run(x).sum(), layer.weight) for run in (compiled, layer)]
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("tracer", TRACERS)
def test_a_handle_refuses_to_be_traced(tracer):
    kernel = shapejit.compile("transpose shape=2x4x5x6")
    with pytest.raises(
        (NotImplementedError, TypeError), match="cannot be traced|no strided memory"
    ):
        TRACERS[tracer](Calls(kernel), images())


@pytest.mark.parametrize("name", ["matmul", "layer", "optimized", "handle", "graph"])
def test_a_tangent_is_refused(name):
    if name == "handle":
        run = shapejit.compile("transpose shape=2x4x5x6")
    elif name == "graph":
        run = make_fx(CALLS["matmul"])(images())
    else:
        run = module_named(name)
    x = images()
    expected = run(x)
    with forward_ad.dual_level():
        torch.testing.assert_close(run(x), expected)
        with pytest.raises(NotImplementedError, match="shapejit.* has no forward-mode gradient"):
            run(forward_ad.make_dual(x, x))
    with pytest.raises((NotImplementedError, TypeError), match="forward-mode|no strided memory"):
        torch.func.jvp(run, (x,), (x,))


@pytest.mark.parametrize("name", ["matmul", "layer", "graph"])
def test_torch_func_gets_no_silent_zeros(name):
    run = make_fx(CALLS["matmul"])(images()) if name == "graph" else module_named(name)
    with pytest.raises((NotImplementedError, TypeError), match="torch.func|no strided memory"):
        torch.func.grad(lambda x: run(x).sum())(images())


def test_a_mode_that_records_no_graph_changes_nothing():
    kernel, x = shapejit.compile("transpose shape=2x4x5x6"), images()
    with FlopCounterMode(display=False), torch.device("cpu"):
        assert torch.equal(kernel(x), x.permute(3, 2, 1, 0))
