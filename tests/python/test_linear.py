"""shapejit.linear and LowBitWeights, against weights that PyTorch widens."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import shapejit

FP8 = torch.float8_e4m3fn


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(3)


@pytest.fixture(params=[torch.float32, torch.float16, torch.bfloat16])
def where(request, device):
    if device == "cuda" and request.param == torch.float32:
        pytest.skip("a GPU takes only halves")
    return {"device": device, "dtype": request.param}


@pytest.fixture
def fp8_device():
    if not torch.cuda.is_available() or torch.cuda.get_device_capability() < (8, 9):
        pytest.skip("PyTorch has no GPU with fp8 here")
    return "cuda"


def low_bit(shape, where, bits=4, group=32, has_zeros=True):
    """The weights, and the matrix that they stand for in f64."""
    *experts, k, n = shape
    by_group = (*experts, -(-k // (group or k)), n)
    values, zeros = (
        torch.randint(1 << bits, own, device=where["device"]).byte() for own in (shape, by_group)
    )
    scales = (torch.randn(by_group, device=where["device"]) / (1 << bits)).to(where["dtype"])

    def by_row(x):
        return x.double().repeat_interleave(group or k, -2)[..., :k, :]

    matrix = (values - (by_row(zeros) if has_zeros else 2.0 ** (bits - 1))) * by_row(scales)
    return shapejit.LowBitWeights(values, scales, zeros if has_zeros else None, bits, group), matrix


def assert_close(got, expected, tolerance=None):
    tolerance = tolerance or max(torch.finfo(got.dtype).eps, 1e-5)
    torch.testing.assert_close(
        got.double(), expected, rtol=0, atol=tolerance * expected.abs().max()
    )


@pytest.mark.parametrize(
    ("bits", "group", "has_zeros"),
    [(4, 32, True), (4, 128, False), (8, 64, True), (8, None, False)],
)
def test_the_weights_are_what_they_stand_for(bits, group, has_zeros, where):
    weights, matrix = low_bit((200, 40), where, bits, group, has_zeros)
    got = shapejit.matmul(torch.eye(200, **where), weights, out_dtype=torch.float32)
    # A GPU may round each weight to x's type.
    rounding = torch.finfo(where["dtype"]).eps / 2 if where["device"] == "cuda" else 0
    torch.testing.assert_close(got, matrix.float(), rtol=rounding, atol=0)


def test_matmul_takes_any_rows_and_an_epilogue(where):
    weights, matrix = low_bit((96, 64), where)
    x, bias, skip = (torch.randn(shape, **where) for shape in [(3, 5, 192), (64,), (3, 1, 64)])
    for rows in (x[0, 0, :96], x[..., :96], x[..., ::2], x[:, :1, 96:].expand(3, 2, 96)):
        assert_close(shapejit.matmul(rows, weights), rows.double() @ matrix)
    out = torch.empty(64, 5, 3, **where).permute(2, 1, 0)
    shapejit.matmul(
        x[..., :96],
        weights,
        bias,
        act="relu",
        epilogue="2 * acc + s",
        operands={"s": skip},
        out=out,
    )
    assert_close(out, (2 * (x[..., :96].double() @ matrix + bias) + skip).relu())
    assert shapejit.matmul(x[:0, :, :96], weights).shape == (0, 5, 64)


@pytest.mark.parametrize("n", [64, 40])
def test_one_set_of_weights_serves_with_a_gate_and_without(n, where):
    weights, matrix = low_bit((64, n), where)
    x = torch.randn(7, 64, **where)
    both = x.double() @ matrix
    assert_close(shapejit.linear(x, weights), both)
    assert_close(
        shapejit.linear(x, weights, gate="silu"),
        functional.silu(both[:, : n // 2]) * both[:, n // 2 :],
    )


@pytest.mark.parametrize("n", [64, 48])
def test_numpy_arrays_and_weights_that_are_packed_once(n, random):
    values, x = random(64, n, dtype=np.uint8) % 16, random(3, 64)
    weights = shapejit.LowBitWeights(values, np.full((2, n), 0.5), np.full((2, n), 3.0), group=32)
    expected = x @ ((values - 3.0) / 2)
    np.testing.assert_allclose(shapejit.matmul(x, weights), expected, atol=1e-4)
    values[:] = 0
    gate, other = np.split(expected[:2], 2, axis=1)
    gated = shapejit.linear(x[:2], weights, gate="relu")
    np.testing.assert_allclose(gated, gate.clip(0) * other, atol=1e-2)


def test_a_layer_that_gates_itself_is_no_gated_layer(random):
    values, x = random(32, 64, dtype=np.uint8), random(3, 64)
    graph = shapejit.Graph("x = input shape=3x64")
    graph.constant("w", values)
    graph.constant("scales", np.full((1, 32), 1 / 128, np.float32))
    graph.add(
        "a = linear x=x w=w bits=8 w_scales=scales\ny = elementwise epilogue=relu(a)*a\noutput y"
    )
    a = x @ (values.T / 128 - 1)
    np.testing.assert_allclose(graph.compile("cpu")(x), a.clip(0) * a, atol=1e-3)


def by_experts(x, matrices, offsets):
    ends = offsets.tolist()
    return torch.cat(
        [x[a:b].double() @ w.double() for a, b, w in zip([0, *ends], ends, matrices, strict=False)]
    )


def test_experts_of_floats_and_of_4_bits(where):
    x, w = torch.randn(50, 64, **where), torch.randn(5, 24, 64, **where)
    weights, matrices = low_bit((5, 64, 24), where)
    offsets = torch.tensor([0, 30, 31, 31, 50], dtype=torch.int32, device=where["device"])
    assert_close(shapejit.linear(x, w, offsets=offsets), by_experts(x, w.mT, offsets))
    assert_close(shapejit.linear(x, weights, offsets=offsets), by_experts(x, matrices, offsets))


def test_a_captured_launch_follows_the_routing(fp8_device):
    where = {"device": fp8_device, "dtype": torch.bfloat16}
    x, w = torch.randn(90, 128, **where), torch.randn(40, 64, 128, **where)
    offsets = torch.full((40,), 90, dtype=torch.int32, device=fp8_device)
    shapejit.linear(x, w, offsets=offsets)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = shapejit.linear(x, w, offsets=offsets)
    for _ in range(3):
        offsets[:-1] = torch.randint(91, (39,)).sort().values
        graph.replay()
        assert_close(y, by_experts(x, w.mT, offsets))


@pytest.mark.parametrize(
    ("of_x", "of_w"), [((), ()), ((33, 1), (256, 1)), ((33, 1), ()), ((33, 3), (2, 3))]
)
def test_fp8_with_each_kind_of_scale(of_x, of_w, fp8_device):
    x, w = (torch.randn(shape, device=fp8_device).to(FP8) for shape in [(33, 384), (256, 384)])
    x_scales, w_scales = (torch.rand(shape, device=fp8_device) + 0.5 for shape in (of_x, of_w))
    y = shapejit.linear(x, w, x_scales=x_scales, w_scales=w_scales)
    if of_w == (2, 3):
        x_scales = x_scales.repeat_interleave(128, 1)
        w_scales = w_scales.repeat_interleave(128, 0).repeat_interleave(128, 1)
    assert y.dtype == torch.bfloat16
    assert_close(y, (x.double() * x_scales) @ (w.double() * w_scales).T)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_the_cpu_multiplies_halves(dtype):
    x, w = torch.randn(2, 9, 70), torch.randn(50, 70, dtype=dtype)
    assert_close(shapejit.matmul(x, w.T), x.double() @ w.T.double())
    assert_close(shapejit.linear(x[..., 1:], w[:, 1:]), x[..., 1:].double() @ w[:, 1:].T.double())
    x = x.to(dtype)
    assert_close(
        shapejit.matmul(x, w.T, w[:, 0], act="relu"), (x.double() @ w.T.double() + w[:, 0]).relu()
    )
    assert_close(shapejit.matmul(x, x.mT), x.double() @ x.mT.double())


def test_a_traced_call_stays_a_call():
    def gated(x, w):
        return shapejit.linear(x, w, gate="relu")

    x, w = torch.randn(3, 8), torch.randn(6, 8)
    traced = torch.fx.experimental.proxy_tensor.make_fx(gated, tracing_mode="fake")(x, w)
    torch.testing.assert_close(traced(2 * x, w), gated(2 * x, w))


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"values": np.zeros((64, 8), np.int32)}, "values: expected uint8"),
        ({"values": np.full((64, 8), 16, np.uint8)}, "values: expected 0 to 15"),
        ({"values": np.zeros(64, np.uint8)}, r"values: expected shape \(k, n\)"),
        ({"scales": np.ones((8, 2))}, r"scales: expected shape \(2, 8\)"),
        ({"zeros": np.full((2, 8), 7.5)}, "zeros: must be whole"),
        ({"zeros": np.full((2, 8), -1)}, "zeros: expected 0 to 15"),
        ({"bits": 3}, "bits: expected 4 or 8"),
        ({"group": 16}, "group: expected 32, 64, 128"),
    ],
)
def test_bad_weights_are_refused(changes, words):
    good = {"values": np.zeros((64, 8), np.uint8), "scales": np.ones((2, 8)), "group": 32}
    with pytest.raises((TypeError, ValueError), match=words):
        shapejit.LowBitWeights(**good | changes)


@pytest.mark.parametrize(
    ("w", "options", "words"),
    [
        ((6, 9), {}, "x: expected rows of 9"),
        ((5, 8), {"gate": "silu"}, "even number"),
        ((6, 8), {"gate": "silu bits=4"}, "gate: expected a name"),
        ((6, 8), {"gate": "silu", "bias": np.ones(6, np.float32)}, "bias: cannot"),
        ((2, 6, 8), {}, "offsets: are needed"),
        ((2, 6, 8), {"offsets": np.array([1, 3])}, "offsets: expected int32"),
        ((6, 8), {"x_scales": np.ones(1, np.float32)}, "only for float8"),
    ],
)
def test_bad_calls_are_refused(w, options, words, random):
    with pytest.raises((TypeError, ValueError), match=words):
        shapejit.linear(random(3, 8), random(*w), **options)
