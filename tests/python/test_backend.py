"""torch.compile(backend="shapejit") and optimize give what the model gives, call after call."""

import dataclasses
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from backend_support import Model, assert_all_taken, assert_close, compiled, images, through_data
from torch import nn
from torch.nn import functional

from shapejit.torch import report

pytestmark = pytest.mark.usefixtures("inference")


@dataclasses.dataclass
class Result:
    y: torch.Tensor


def fills_a_new_tensor(m, x):
    out = torch.zeros(2, 4, 5, 8, device=x.device)
    out[:] = m.fc(x)
    return out


def sums_into_a_dataclass(m, x):
    out = torch.zeros(2, 4, 5, 8, device=x.device)
    out += m.fc(x)
    return Result(out)


def clamps_through_a_view(m, x):
    y = m.conv(x)
    y.view(len(y), -1).clamp_(-6, 6)
    return y


def keeps_an_average(m, x):
    y = m.fc(x)
    m.state.mul_(0.99).add_(y.mean((0, 1, 2)), alpha=0.01)
    return y + m.state


def counts_its_calls(m, x):
    m.calls = getattr(m, "calls", 0) + 1
    return m.fc(x) * m.calls


def breaks_the_graph(m, x):
    y = m.conv(x)
    return m.fc(y) if y.sum().item() > 0 else -m.fc(y)


def selects_by_value(m, x):
    y = m.fc(x)
    return m.fc(y[y[..., 0] > 0])


def writes_a_weight_between_graphs(m, x):
    y = m.fc(x)
    torch._dynamo.graph_break()
    m.fc.bias.add_(1)
    torch._dynamo.graph_break()
    return m.fc(y)


@pytest.mark.parametrize(
    "function",
    [
        fills_a_new_tensor,
        sums_into_a_dataclass,
        clamps_through_a_view,
        keeps_an_average,
        counts_its_calls,
        breaks_the_graph,
        selects_by_value,
        writes_a_weight_between_graphs,
        lambda m, x: m.fc(x.to(next(m.parameters()).device)),
        lambda m, x: m.fc(x.mul_(2)) + x,
        lambda m, x: m.fc(torch.randn_like(x) - torch.randn_like(x)),
        lambda m, x: m.fc(x) * torch.scalar_tensor(2.7, dtype=torch.int64),
        lambda m, x: functional.interpolate(m.conv(x), scale_factor=(1.15, 2.05)),
        lambda m, x: m.fc(x + torch.rand_like(x)) * torch.rand_like(x)
        + torch.rand(8, device=x.device),
        lambda m, x: functional.dropout(m.fc(x), 0.5, training=x.is_cpu),
    ],
)
def test_every_call_gives_the_models_result(function, capture, device):
    model = Model(function).to(device)
    fast = capture(model, images(device=device))
    inputs = [images(device=device) * size for size in (1, 30, -30, 2)]

    def results(run):
        torch.manual_seed(1)
        own = [x.clone() for x in inputs]
        return [getattr(y, "y", y) for y in map(run, own)], own

    assert_close(results(fast), results(model))


def test_results_alias_each_other_only_as_the_models_do():
    def function(m, x):
        y = m.fc(x)
        return y, y[0], m.fc(x), y.clone(), x.clone(), m.state + 1, torch.ones(4).unsafe_chunk(2)[0]

    fast, x = compiled(Model(function)), images()
    first = fast(x)
    expected = [y.clone() for y in first]
    for y in first[2:]:
        y.zero_()
    assert torch.equal(first[0], expected[0]) and torch.equal(x, expected[4])
    first[0].zero_()
    assert not first[1].any()
    assert_close(fast(x), expected)


def test_flags_keywords_and_nested_inputs(capture):
    def function(m, pair, flag=True, *, more=None):
        y = m.fc(pair["x"][0]) if flag is True else m.conv(pair["x"][1])
        return {"y": y * m.scale if more is None else y + more}

    model, given = Model(function), {"x": [images(), images()]}
    fast = capture(model, given)
    for keywords in ({}, {"flag": False}, {"more": images()}, {"more": 2.5}, {"more": -1.0}):
        assert_close(fast(given, **keywords), model(given, **keywords))
    fast.scale = model.scale = 3.0
    assert_close(fast(given), model(given))


@pytest.mark.filterwarnings("ignore:shapejit took nothing")
def test_autocast_and_a_region_without_it(capture, device):
    def function(m, x):
        with torch.autocast(device, enabled=False):
            exact = m.fc(x) + 1000
        return m.conv(x), exact

    model, x = Model(function).to(device), images(device=device)
    fast = capture(model, x)
    with torch.autocast(device):
        (rounded, exact), expected = fast(x), model(x)
        assert_close(capture(model, x)(x), expected, atol=0.03)
    assert_close(rounded, expected[0], atol=0.03)
    assert_close(exact, expected[1], rtol=1e-6)
    assert_close(fast(x), model(x))


def test_inputs_of_any_strides_and_alignment(device):
    model = Model().to(device)
    fast, x = compiled(model, dynamic=False), images(device=device)
    shifted = torch.randn(321, device=device)[1:].view_as(x)
    last = x.to(memory_format=torch.channels_last)
    for view in (x, shifted, last, images(2, 10, device)[:, :, ::2], x[:1].expand_as(x)):
        assert_close(fast(view), model(view), check_stride=True)


def test_threads_share_a_model(device):
    model = Model().to(device)
    fast = compiled(model, dynamic=True)
    fast(images(device=device))

    @torch.no_grad()
    def serve(batch):
        x = images(batch, device=device)
        return (fast(x) - model(x)).abs().max().item()

    with ThreadPoolExecutor(4) as pool:
        assert max(pool.map(serve, [*range(2, 12)] * 10)) < 1e-4


def test_what_is_left_goes_to_inductor(device):
    from torch._inductor import metrics

    model, x = Model(lambda m, x: m.fc(m.conv(x).sin().cos())).to(device), images(device=device)
    fast = torch.compile(model, backend="shapejit", dynamic=True)
    metrics.reset()
    with torch._inductor.config.patch(force_disable_caches=True):
        assert_close(fast(x), model(x))
    assert_close(fast(other := images(3, 9, device)), model(other))
    made = report(fast, x)
    assert metrics.generated_kernel_count > 0
    assert (made.nodes_taken, made.nodes, len(made.kernels)) == (2, 4, 2)
    assert 0 < made.seconds_taken < made.seconds
    assert "1 x aten.sin.default at test_backend.py:" in str(made)


def test_a_short_stretch_with_no_floats_needs_no_inductor(device):
    from torch._inductor import metrics

    model, x = Model().to(device), images(device=device)

    def with_indices(x, indices):
        return model(x), (indices + 1) % 3

    arguments = (x, torch.arange(5, device=device))
    metrics.reset()
    with torch._inductor.config.patch(force_disable_caches=True):
        results = torch.compile(with_indices, backend="shapejit")(*arguments)
    assert_close(results, with_indices(*arguments))
    assert metrics.generated_kernel_count == 0


def test_gradients_are_right_and_warned_of_once():
    model = Model(lambda m, x: m.fc(m.norm(x)))
    fast = compiled(model)
    with torch.enable_grad(), warnings.catch_warnings(record=True, action="always") as caught:
        for x in (images(), images(3)):
            assert_close(
                *(torch.autograd.grad(run(x).sum(), model.fc.weight) for run in (fast, model))
            )
        assert report(fast, x).nodes_taken == 0
    assert sum("gradients are on" in str(warning.message) for warning in caught) == 1
    assert_all_taken(fast, x)


@torch.library.custom_op("test_backend::double_in_place", mutates_args=["x"])
def double_in_place(x: torch.Tensor) -> None:
    x.mul_(2)


def with_a_custom_operator(m, x):
    y = m.fc(x)
    double_in_place(y)
    return m.fc(y.sin())


def with_a_branch(m, x):
    y = m.fc(x.sin().cos())
    return m.fc(torch.cond(y.sum() > 0, torch.sin, torch.cos, (y,)))


def with_a_loop(m, x):
    start = (torch.tensor(0), m.fc(x))
    return m.fc(torch.while_loop(lambda i, _: i < 3, lambda i, y: (i + 1, y.sin()), start)[1])


def with_a_number_from_the_data(m, x):
    y = m.fc(x)
    return m.fc(y * (y > 0).sum().item()) / 100


@pytest.mark.parametrize("fallback", ["eager", "inductor"])
@pytest.mark.parametrize(
    "function",
    [
        with_a_custom_operator,
        with_a_branch,
        with_a_loop,
        with_a_number_from_the_data,
        selects_by_value,
    ],
)
def test_what_is_no_plain_operator_stays_right(function, fallback):
    model = Model(function)
    fast = torch.compile(model, backend="shapejit", options={"fallback": fallback}, fullgraph=True)
    for x in (images(), -images()):
        assert_close(fast(x), model(x))
    assert report(fast, x).kernels


def test_a_terminal_gets_a_progress_bar(capsys, monkeypatch):
    monkeypatch.setattr("shapejit.torch._progress._SECONDS_BETWEEN_LOOKS", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    compiled(nn.Sequential(*(nn.Linear(n, n + 1) for n in range(8, 40))))(images())
    assert "/32 kernels" in capsys.readouterr().err


def test_a_wrong_option_is_refused():
    with pytest.raises(Exception, match="fallback: expected 'inductor' or 'eager', got 'none'"):
        torch.compile(Model(), backend="shapejit", options={"fallback": "none"})(images())


def test_the_backend_needs_no_import():
    program = """if True:
        import sys, torch
        torch.compile(torch.nn.Softmax(0), backend="shapejit")(torch.ones(4))
        assert sys.modules["shapejit"].counters()["emitted"] == 1"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_follows_pytorchs_tf32_settings(device):
    fast, x = compiled(Model().to(device)), images(device=device)

    def rounded():
        lines = [line for _, line, *_ in report(fast, x).kernels]
        return ["math=tf32" in line for line in lines if line.startswith(("conv2d", "gemm"))]

    assert rounded() == [False, False]
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=True):
        assert rounded() == [True, False]
    torch.set_float32_matmul_precision("high")
    try:
        assert rounded() == [False, True]
    finally:
        torch.set_float32_matmul_precision("highest")


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_reduce_overhead_gives_new_results_and_sees_new_weights(device):
    model = Model().to(device)
    fast = torch.compile(model, backend="shapejit", mode="reduce-overhead")
    inputs = [images(device=device) for _ in range(3)]
    for _ in range(2):
        assert_close([*map(fast, inputs)], [*map(model, inputs)])
        through_data(model)
