"""torch.compile(backend="shapejit") and optimize give what the model gives, call after call."""

import copy
import dataclasses
import gc
import subprocess
import sys
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import torch
from torch import nn
from torch.nn import functional

import shapejit
from shapejit.torch import _region, optimize, report

pytestmark = pytest.mark.usefixtures("inference")


class Model(nn.Module):
    def __init__(self, function=lambda m, x: m.fc(m.norm(m.conv(x)).relu())):
        super().__init__()
        self.function = function
        self.conv, self.norm, self.fc = (
            nn.Conv2d(4, 4, 3, padding=1),
            nn.BatchNorm2d(4),
            nn.Linear(8, 8),
        )
        self.register_buffer("state", torch.zeros(8))
        self.scale = 1.5
        self.eval()

    def forward(self, *args, **kwargs):
        return self.function(self, *args, **kwargs)


def images(batch=2, height=5, device="cpu"):
    return torch.randn(batch, 4, height, 8, device=device)


def compiled(model, **options):
    return torch.compile(model, backend="shapejit", options={"fallback": "eager"}, **options)


def assert_close(got, expected, **options):
    torch.testing.assert_close(got, expected, **{"rtol": 1e-4, "atol": 1e-4} | options)


def assert_all_taken(fast, *inputs):
    made = report(fast, *inputs)
    assert made.kernels and not made.left


@pytest.fixture(params=["backend", "optimize"])
def capture(request):
    """Each gives a fast copy of a model."""
    if request.param == "optimize":
        return optimize
    return lambda model, *example: compiled(copy.deepcopy(model))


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


def in_place(model):
    model.conv.weight.mul_(2)


def through_data(model):
    model.fc.weight.data[3, 1] += 1
    model.norm.running_var.data.fill_(3)


def by_swapping_data(model):
    model.norm.weight.data, model.conv.bias.data = model.conv.bias.data, model.norm.weight.data


def by_loading(model, assign=False):
    state = {name: 0.5 * values for name, values in model.state_dict().items() if values.dim()}
    model.load_state_dict(state, strict=False, assign=assign)


def by_replacing(model):
    model.fc = nn.Linear(8, 8, device=model.state.device).requires_grad_(False)


@pytest.mark.parametrize(
    "change",
    [
        in_place,
        through_data,
        by_swapping_data,
        by_loading,
        lambda model: by_loading(model, assign=True),
        by_replacing,
        lambda model: model.half().float(),
    ],
)
def test_changed_weights_are_noticed(change, capture, device):
    model, x, other = Model().to(device), images(device=device), images(1, 3, device)
    fast = capture(model, x)
    own = getattr(fast, "_orig_mod", fast)
    for _ in range(2):
        assert_close([fast(x), fast(other)], [own.function(own, x), own.function(own, other)])
        change(own)
    for _ in range(3):  # At each call, and then no more.
        assert_close(fast(x), own.function(own, x))
        change(own)
    assert_close(fast(other), own.function(own, other))
    assert_all_taken(fast, x)


def test_weights_of_inference_mode_and_of_a_mapped_file(tmp_path):
    torch.save(Model().state_dict(), tmp_path / "weights")
    mapped, shared, x = (
        Model(),
        Model().to(memory_format=torch.channels_last).share_memory(),
        images(),
    )
    mapped.load_state_dict(torch.load(tmp_path / "weights", mmap=True), assign=True)
    with torch.inference_mode():
        for model in (mapped, Model(), shared):
            fast = compiled(model)
            for change in (in_place, lambda own: own.conv.weight.data.add_(1), by_loading):
                fast(x), fast(x)
                change(model)
                assert_close(fast(x), model(x))


def test_functional_call_and_models_that_share_a_graph(capture):
    model, other, x = Model(), Model(), images()
    fast = capture(model, x)
    prefix = "_orig_mod." if hasattr(fast, "_orig_mod") else ""
    state = {prefix + name: values for name, values in other.state_dict().items()}
    for _ in range(2):
        assert_close(torch.func.functional_call(fast, state, x), other(x))
        assert_close(fast(x), model(x))
        assert_close(compiled(other)(x), other(x))


def test_a_compiled_graph_does_not_keep_old_weights_alive():
    model = Model()
    fast = compiled(model)
    fast(images())
    model.double().float()
    fast(images())
    storage = weakref.ref(model.fc.weight.untyped_storage())
    model.double().float()
    gc.collect()
    assert storage() is None


def test_new_lengths_need_no_compiler(device):
    def function(m, x):
        y = functional.layer_norm(m.fc(x), (8,), eps=m.norm.eps) * m.scale
        return torch.cat([y[:, :, -1:], functional.scaled_dot_product_attention(y, y, y)], 2)

    model = Model(function).to(device)
    fast = compiled(model, dynamic=True)
    assert_all_taken(fast, images(2, 5, device))
    before = shapejit.counters()["compiled"]
    with torch.compiler.set_stance("fail_on_recompile"):
        for x in (images(2, length, device) for length in (2, 3, 16, 37, 200)):
            assert_close(fast(x), model(x))
        assert shapejit.counters()["compiled"] == before
        assert_close(fast(x := images(3, 7, device)), model(x))


@pytest.mark.parametrize("is_boolean", [False, True])
def test_a_padded_mask_leaves_the_length_to_run_time(device, is_boolean):
    """PyTorch pads a mask in this way for its memory-efficient attention."""

    def function(m, x, mask):
        y, length = m.fc(x), x.shape[2]
        additive = torch.where(mask > 0, 0.0, -torch.inf) if is_boolean else mask
        padded = functional.pad(additive, (0, 8 - length % 8))
        return functional.scaled_dot_product_attention(y, y, y, padded[..., :length])

    model = Model(function).to(device)
    fast = compiled(model, dynamic=True)
    with mock.patch.object(_region, "Graph", wraps=_region.Graph) as new_graph:
        for length in (5, 3, 16, 37):
            mask = torch.randn(2, 1, length, length, device=device)
            mask[..., 0] = 1
            assert_close(fast(x := images(2, length, device), mask), model(x, mask))
    assert new_graph.call_count == 1


def test_an_attribute_may_be_any_view_of_one_table():
    model, table, x = Model(lambda m, x: x @ m.rows.T), torch.randn(90), images()
    fast = compiled(model, dynamic=True)
    for count, stride in ((3, 8), (5, 8), (5, 9), (5, 10)):
        model.rows = table.as_strided((count, 8), (stride, 1))
        assert_close(fast(x), model(x))


@pytest.mark.filterwarnings("ignore:shapejit took nothing")
def test_an_extent_with_no_typical_value_is_left():
    model, x = Model(lambda m, x: m.fc(x)), torch.randn(3, 8)
    torch._dynamo.decorators.mark_unbacked(x, 0)
    assert_close(compiled(model)(x), model(x))


def test_a_sparse_buffer_can_be_loaded():
    model, x = Model(lambda m, x: torch.sparse.mm(m.links, m.fc(x))), torch.randn(4, 8)
    model.register_buffer("links", torch.eye(4).to_sparse())
    fast = optimize(model, x)
    in_place(model), through_data(model)
    fast.load_state_dict(model.state_dict())
    assert_close(fast(x), model(x))


def test_images_of_any_size(device):
    def function(m, x):
        y = functional.max_pool2d(m.conv(x), 2)
        return functional.interpolate(y, x.shape[2:], mode="bilinear").flatten(1), x.shape[2] // 2

    model = Model(function).to(device)
    fast = compiled(model, dynamic=True)
    for shape in ((2, 4, 5, 7), (3, 4, 9, 6), (3, 4, 2, 2)):
        x = torch.randn(shape, device=device)
        assert_close(fast(x), model(x))
        assert_all_taken(fast, x)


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
    model = Model()
    fast = compiled(model)
    with torch.enable_grad(), warnings.catch_warnings(record=True, action="always") as caught:
        for x in (images(), images(3)):
            assert_close(
                *(torch.autograd.grad(run(x).sum(), model.conv.weight) for run in (fast, model))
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
