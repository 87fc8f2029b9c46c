"""The operations between a network's products, against PyTorch's own."""

import numpy as np
import pytest
import torch
from arrays import scattered
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional

import shapejit


@pytest.fixture
def tensor(device):
    torch.manual_seed(3)
    return lambda *shape: torch.randn(shape, device=device)


def assert_close(got, expected, tolerance=3e-6):
    assert got.shape == expected.shape
    torch.testing.assert_close(
        got.double(), expected.double(), rtol=tolerance, atol=tolerance, equal_nan=True
    )


def test_elementwise_broadcasts_every_array(tensor):
    x, up, mask = tensor(3, 1, 5), tensor(4, 1), tensor(5) > 0
    y = shapejit.elementwise(
        x, "where(keep, silu(acc) * up, low)", {"up": up, "keep": mask, "low": -2}
    )
    assert_close(y, torch.where(mask, functional.silu(x) * up, -2))


def test_elementwise_on_scattered_arrays(random):
    generator = np.random.default_rng(1)
    for shape in [(), (7,), (5, 33), (2, 3, 4, 17), (3, 0)]:
        x, other = (
            scattered(generator, random(*shape)) if shape else np.array(1.5, np.float32)
            for _ in range(2)
        )
        np.testing.assert_array_equal(shapejit.elementwise(x, "acc - s", {"s": other}), x - other)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_conversions_round_as_pytorch_does(tensor, dtype):
    x = tensor(999) * torch.logspace(-12, 8, 999).to(tensor().device)
    x[:3] = torch.tensor([torch.nan, torch.inf, -0.0])
    narrow = shapejit.elementwise(x, out_dtype=dtype)
    assert_close(narrow, x.to(dtype), 0)
    assert_close(shapejit.elementwise(narrow, out_dtype=torch.float32), narrow, 0)


def test_results_keep_channels_last(tensor):
    x = tensor(2, 8, 6, 6).contiguous(memory_format=torch.channels_last)
    for y in (
        shapejit.elementwise(x, "relu(acc)"),
        shapejit.group_norm(x, 2),
        shapejit.pool2d(x, "max", 2),
        shapejit.resize2d(x, 9),
    ):
        assert y.is_contiguous(memory_format=torch.channels_last)


def test_out_may_be_an_input(tensor):
    x = tensor(5, 40)
    expected = x.softmax(-1) + 1
    assert shapejit.softmax(x, epilogue="acc + 1", out=x) is x
    assert_close(x, expected)


@pytest.mark.parametrize(("axes", "keepdims"), [(None, False), (-1, False), ((2, 0), True)])
def test_reductions(tensor, axes, keepdims):
    x = tensor(3, 20, 7)
    for kind, function in {"sum": torch.sum, "mean": torch.mean, "max": torch.amax}.items():
        expected = function(x.double(), axes or (), keepdim=keepdims)
        assert_close(shapejit.reduce(x, kind, axes, keepdims=keepdims), expected, 1e-5)


def test_an_operand_of_a_reduction_broadcasts_against_its_result(tensor):
    x, gain = tensor(4, 9, 4), tensor(4, 1)
    y = shapejit.reduce(x, "mean", 1, epilogue="acc * g", operands={"g": gain})
    assert_close(y, x.mean(1) * gain)


def test_normalizations(tensor):
    x, weight, bias = tensor(2, 12, 5, 12) + 300, tensor(12), tensor(12)
    exact = [t.double() for t in (x, weight, bias)]
    assert_close(
        shapejit.layer_norm(x, weight, bias), functional.layer_norm(exact[0], [12], *exact[1:])
    )
    assert_close(
        shapejit.layer_norm(x, weight, axes=1),
        functional.layer_norm(exact[0].movedim(1, -1), [12], exact[1]).movedim(-1, 1),
    )
    assert_close(
        shapejit.rms_norm(x, weight, eps=0.5), functional.rms_norm(exact[0], [12], exact[1], 0.5)
    )
    assert_close(
        shapejit.group_norm(x, 3, weight, bias, epilogue="silu(ACC)"),
        functional.silu(functional.group_norm(exact[0], 3, *exact[1:])),
    )
    assert_close(shapejit.softmax(x, 1), exact[0].softmax(1))


@pytest.mark.parametrize("ceil_mode", [False, True])
@pytest.mark.parametrize(
    ("kernel", "stride", "padding"), [(2, None, 0), (3, 2, 1), ((2, 5), (3, 2), (1, 2))]
)
def test_pooling_has_pytorchs_options(tensor, kernel, stride, padding, ceil_mode):
    x = tensor(2, 3, 11, 14)
    window = {"stride": stride, "padding": padding, "ceil_mode": ceil_mode}
    expected = functional.max_pool2d(x, kernel, dilation=2, **window)
    assert_close(shapejit.pool2d(x, "max", kernel, dilation=2, **window), expected, 0)
    for counts in (False, True):
        expected = functional.avg_pool2d(x, kernel, count_include_pad=counts, **window)
        assert_close(
            shapejit.pool2d(x, "mean", kernel, count_include_pad=counts, **window), expected
        )


def test_adaptive_pooling(tensor):
    x = tensor(2, 3, 11, 14)
    for size in (1, (4, 7), (13, 5)):
        assert_close(shapejit.pool2d(x, "mean", size=size), functional.adaptive_avg_pool2d(x, size))
        assert_close(
            shapejit.pool2d(x, "max", size=size), functional.adaptive_max_pool2d(x, size), 0
        )


@pytest.mark.parametrize(
    "target", [{"size": (7, 41)}, {"scale_factor": 2}, {"scale_factor": (1.7, 0.4)}]
)
def test_resizing_has_pytorchs_modes(tensor, target):
    x = tensor(2, 3, 11, 14)
    for mode in ("nearest", "nearest-exact"):
        assert_close(
            shapejit.resize2d(x, mode=mode, **target),
            functional.interpolate(x, mode=mode, **target),
            0,
        )
    for corners in (False, True):
        options = {"mode": "bilinear", "align_corners": corners, **target}
        assert_close(shapejit.resize2d(x, **options), functional.interpolate(x, **options), 2e-5)


def test_gather(tensor, device):
    table, position = tensor(50, 12), tensor(3, 12)
    indices = torch.tensor([[4, -1], [0, 49], [7, 7]], device=device).t()
    y = shapejit.gather(table, indices, epilogue="acc + p", operands={"p": position})
    assert_close(y, table[indices] + position, 0)
    assert_close(shapejit.gather(table, indices.int()), table[indices], 0)


def exact_attention(q, k, v, mask=None, **options):
    q, k, v = (t.double().cpu() for t in (q, k, v))
    mask = mask if mask is None or mask.dtype == torch.bool else mask.double()
    mask = None if mask is None else mask.cpu()
    return functional.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True, **options)


def test_attention_reads_heads_in_place_from_one_projection(tensor):
    q, k, v = tensor(2, 37, 3, 4, 32).permute(2, 0, 3, 1, 4)
    y = shapejit.attention(q, k[:, :2], v[:, :2], causal=True, scale=0.3)
    assert y.transpose(1, 2).is_contiguous()
    assert_close(y.cpu(), exact_attention(q, k[:, :2], v[:, :2], is_causal=True, scale=0.3), 1e-5)


@pytest.mark.parametrize("queries", [1, 21])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_wholly_masked_rows_give_what_pytorch_gives(tensor, device, queries, dtype):
    if device == "cpu" and dtype != torch.float32:
        pytest.skip("the CPU has attention only in f32")
    q, k, v = (tensor(2, 2, tokens, 64).to(dtype) for tokens in (queries, 150, 150))
    seen = (tensor(2, 1, 1, 151) > 0)[..., 1:]
    seen[0] = False
    hidden = [torch.where(seen, 0, low).to(dtype) for low in (-torch.inf, torch.finfo(dtype).min)]
    for mask in (seen, *hidden):
        y = shapejit.attention(q, k, v, mask)
        assert_close(
            y.cpu(), exact_attention(q, k, v, mask), 1e-5 if dtype == torch.float32 else 2e-2
        )


def test_handles_take_their_extent_from_their_arrays(tensor, device):
    norm = shapejit.compile("normalize shape=2x16x24 vary=1", device)
    lookup = shapejit.compile("gather shape=16 rows=9 width=4 vary=0", device)
    decode = shapejit.compile("attention heads=2 queries=1 keys=16 width=16 vary=keys", device)
    table, q = tensor(9, 4), tensor(1, 2, 1, 16)
    for count in (1, 5, 70):
        x, k, v = tensor(2, count, 24), tensor(1, 2, count, 16), tensor(1, 2, count, 16)
        indices = torch.arange(count, device=device) % 9
        assert_close(norm(x), functional.layer_norm(x.double(), [24]))
        assert_close(lookup(table, indices), table[indices], 0)
        assert_close(decode(q, k, operands={"v": v}).cpu(), exact_attention(q, k, v), 1e-5)


TRACED = {
    "elementwise": lambda x: shapejit.elementwise(x[0].mT, "acc * g", {"g": x[:, :1, :1, :1]}),
    "reduce": lambda x: shapejit.reduce(x, "max", (1, 3), out_dtype=torch.float16),
    "layer_norm": lambda x: shapejit.layer_norm(x.mT, x[0, 0, :, 0], epilogue="acc + 1"),
    "rms_norm": shapejit.rms_norm,
    "group_norm": lambda x: shapejit.group_norm(x, 2),
    "softmax": lambda x: shapejit.softmax(x, axes=1),
    "pool2d": lambda x: shapejit.pool2d(x, "mean", 2, ceil_mode=True),
    "resize2d": lambda x: shapejit.resize2d(x, scale_factor=1.5, mode="bilinear"),
    "gather": lambda x: shapejit.gather(x[0, 0], x[1, 1].argmax(0)[:3] % 5),
    "attention": lambda x: shapejit.attention(x.transpose(1, 2), x[:, :1], x[:, 1:2]),
}


@pytest.mark.parametrize("name", TRACED)
def test_a_trace_holds_the_call_and_knows_its_result(name):
    example, x = torch.randn(2, 2, 4, 5, 6)
    graph = make_fx(lambda x: TRACED[name](x), tracing_mode="fake")(example)
    expected = TRACED[name](x)
    assert_close(graph(x), expected, 0)
    known = graph.graph.output_node().args[0].meta["val"]
    assert (known.shape, known.stride(), known.dtype) == (
        expected.shape,
        expected.stride(),
        expected.dtype,
    )


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda x: shapejit.elementwise(x, "acc + s", {"s": x[..., :2]}), ValueError, "broadcast"),
        (lambda x: shapejit.elementwise(x.astype("f8")), ValueError, "dtype"),
        (lambda x: shapejit.elementwise(x, out_dtype=bool), TypeError, "bool"),
        (lambda x: shapejit.reduce(x, "prod"), ValueError, "sum mean max"),
        (lambda x: shapejit.reduce(x, "sum shape=1"), ValueError, "kind"),
        (lambda x: shapejit.softmax(x, 4), ValueError, "no axis 4"),
        (lambda x: shapejit.softmax(x, dim=1), TypeError, "'dim'"),
        (lambda x: shapejit.layer_norm(x, x[0, 0, 0, :2]), ValueError, "weight: expected shape"),
        (lambda x: shapejit.pool2d(x, "max"), ValueError, "kernel: is missing"),
        (lambda x: shapejit.pool2d(x[0], "max", 2), ValueError, "NxCxHxW"),
        (lambda x: shapejit.resize2d(x), ValueError, "either it or scale_factor"),
        (lambda x: shapejit.gather(x[0, 0], np.array([4])), ValueError, "x has 4 rows"),
        (lambda x: shapejit.gather(x[0, 0], x), TypeError, "int32 or int64"),
        (lambda x: shapejit.attention(x, x[:1], x[:1]), ValueError, "k: expected shape"),
        (lambda x: shapejit.attention(x, x, x, x), ValueError, "mask: its shape"),
    ],
)
def test_bad_calls_name_their_cause(random, call, error, words):
    with pytest.raises(error, match=words):
        call(random(2, 3, 4, 5))
