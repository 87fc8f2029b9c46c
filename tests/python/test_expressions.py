"""Python's own parser and PyTorch's functions say what an expression means."""

import numpy as np
import pytest
import torch
from arrays import scattered
from torch.nn import functional

import shapejit

FUNCTIONS = {
    **{name: getattr(torch, name) for name in "abs exp log sqrt rsqrt tanh erf sin cos".split()},
    **{
        name: getattr(functional, name)
        for name in "relu relu6 sigmoid silu gelu mish softplus elu leaky_relu".split()
    },
    "hswish": functional.hardswish,
    "hsigmoid": functional.hardsigmoid,
    "gelu_tanh": lambda x: functional.gelu(x, approximate="tanh"),
    "where": torch.where,
    "min": torch.minimum,
    "max": torch.maximum,
}

EXPRESSIONS = [
    "gelu_tanh(acc) * g + s",
    "acc + sin(g * acc) * sin(g * acc) / (2 + g) - s",
    "-acc * -g - - s / 2 / 3 - 1 - 1e-1",
    "where(g + .5 > s * 2, min(acc, g), max(acc, s)) + 2 * (g <= s) * 1. - (g == g) / 4",
    "hswish(acc * 3) + hsigmoid(g * 4) * mish(s) + softplus(acc) - elu(acc) + leaky_relu(acc, 0.1)",
    "relu(g) + relu6(acc * 9) + sigmoid(s) + silu(acc) + gelu(acc) + tanh(acc) + erf(acc) + cos(g)",
    "log(abs(acc) + 1) + sqrt(2 + g) * rsqrt(exp(s))",
]


@pytest.mark.parametrize("text", EXPRESSIONS)
def test_an_expression_means_what_python_says(text, device):
    torch.manual_seed(0)
    x, w, bias, g = (torch.rand(s) - 0.5 for s in [(2, 8, 6, 7), (16, 8, 3, 3), 16, (16, 1, 1)])
    s = torch.rand(2, 16, 6, 7) - 0.5
    acc = functional.conv2d(x.double(), w.double(), bias.double(), padding=1)
    expected = eval(text, FUNCTIONS | {"acc": acc, "g": g.double(), "s": s.double()})
    x, w, bias, g, s = (tensor.to(device) for tensor in (x, w, bias, g, s))
    operands = {"g": g, "s": s}
    got = shapejit.conv2d(x, w, bias, padding=1, algo="direct", epilogue=text, operands=operands)
    torch.testing.assert_close(got.cpu().double(), expected, atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_operands_of_matmul_broadcast_as_in_numpy(seed):
    generator = np.random.default_rng(seed)

    def like(shape, dtype):
        shape = [extent if generator.random() < 0.7 else 1 for extent in shape]
        array = generator.uniform(0, 2, shape[generator.integers(len(shape) + 1) // 2 :])
        array = np.asarray(array.astype(dtype))
        return scattered(generator, array) if array.ndim and generator.random() < 0.4 else array

    for _ in range(150):
        m, n, k, *batch = generator.choice([1, 2, 3, 5, 17], 6)
        dtype = generator.choice([np.float32, np.float64])
        a, b = (
            generator.uniform(
                -1, 1, (*like(batch, dtype).shape, *matrix) if generator.random() < 0.8 else k
            ).astype(dtype)
            for matrix in ((m, k), (k, n))
        )
        acc = np.asarray(a @ b)
        operands = {"Gate": like(acc.shape, dtype), "keep": like(acc.shape, np.uint8), "c": 0.25}
        got = shapejit.matmul(a, b, epilogue="where(keep, acc * Gate, c)", operands=operands)
        expected = np.where(operands["keep"], acc * operands["Gate"], dtype(0.25))
        np.testing.assert_allclose(got, expected, atol=1e-5, strict=True)


def test_a_mask_and_a_number_need_one_kernel_for_all_values(device):
    q, k = torch.randn(2, 2, 3, 9, 16, device=device)
    masks = torch.rand(3, 9, 9, device=device) < 0.5
    text = "where(mask, acc * scale, -inf)"
    for mask, scale in [(masks[1], 0.25), (masks[1].logical_not_(), 3)]:
        before = shapejit.counters()
        got = shapejit.matmul(q, k.mT, epilogue=text, operands={"mask": mask, "scale": scale})
        torch.testing.assert_close(
            got, torch.where(mask, q @ k.mT * scale, -np.inf), atol=1e-4, rtol=1e-5
        )
    assert shapejit.counters() == before | {"memory_hits": before["memory_hits"] + 1}


def test_an_operand_may_be_the_output(device):
    x, w, y = (torch.randn(shape, device=device) for shape in [(5, 8), (8, 24), (5, 24)])
    expected = functional.silu(x @ w) * y
    assert shapejit.matmul(x, w, epilogue="silu(acc) * up", operands={"up": y}, out=y) is y
    torch.testing.assert_close(y, expected, atol=1e-5, rtol=1e-5)
    expected = x @ w - y[0]
    shapejit.matmul(x, w, epilogue="acc - first", operands={"first": y[0]}, out=y)
    torch.testing.assert_close(y, expected, atol=1e-5, rtol=1e-5)


def test_the_residual_and_activation_come_after_it(random):
    x, w, g = random(3, 4, 5, 5), random(1, 3, 3, 4, 3, 3, 6), random(3, 6, 1, 1)
    skip = random(3, 6, 3, 3)
    got = shapejit.local2d(x, w, residual=skip, act="relu", epilogue="acc * g", operands={"g": g})
    np.testing.assert_allclose(got, np.maximum(shapejit.local2d(x, w) * g + skip, 0), atol=1e-5)


def test_8_bit_inputs_are_dequantized_first(random):
    a, b, g = random(7, 40, dtype=np.uint8), random(40, 9, dtype=np.int8), random(7, 1)
    scales = shapejit.Quantization(
        x_scale=1e-4, x_zero=9, w_scale=random(9), y_scale=0.01, y_zero=3
    )
    acc = (a - 9.0) @ b * 1e-4 * scales.w_scale
    got = shapejit.matmul(
        a, b, quantization=scales, out_dtype="int8", epilogue="tanh(acc) * g", operands={"g": g}
    )
    np.testing.assert_allclose(got, np.tanh(acc) * g / 0.01 + 3, atol=0.501)


def test_a_handle_takes_and_checks_operands_by_name(random):
    line = "gemm m=3 n=4 k=5 epilogue='acc * Gamma' operands=gamma:channel"
    kernel = shapejit.compile(line)
    assert (kernel.origin, shapejit.compile(line).origin) == ("emitted", "memory")
    a, b, gamma = random(3, 5), random(5, 4), random(4)
    np.testing.assert_allclose(kernel(a, b, operands={"Gamma": gamma}), a @ b * gamma, atol=1e-6)
    for operands, error, words in [
        (None, shapejit.InvalidArgument, "gamma: the operand is missing"),
        ({"gamma": random(3)}, ValueError, "gamma: expected shape"),
        ({"gamma": gamma.astype(np.float64)}, TypeError, "gamma: expected float32"),
        ({"gamma": gamma, "beta": gamma}, TypeError, "beta: .* takes none"),
        ({"gamma": gamma, "GAMMA": gamma}, ValueError, "given twice"),
        ([gamma], TypeError, "operands: expected a dict"),
    ]:
        with pytest.raises(error, match=words):
            kernel(a, b, operands=operands)


@pytest.mark.parametrize(
    ("declared", "accepted", "refused"),
    [
        ("channel", [(6,), (1, 6)], [(6, 1), (6, 6)]),
        ("row", [(6, 1)], [(1, 6), ()]),
        ("0x1x6", [], [(6, 6)]),
    ],
)
def test_a_handle_tells_axes_of_equal_extent_apart(random, declared, accepted, refused):
    kernel = shapejit.compile(f"gemm m=6 n=6 k=7 epilogue=acc*g*c operands=g:{declared},c:scalar")
    a, b = random(6, 7), random(7, 6)
    for g in (random(*shape) for shape in accepted):
        got = kernel(a, b, operands={"g": g, "c": 2})
        np.testing.assert_allclose(got, a @ b * g * 2, atol=1e-5)
    for shape in refused:
        with pytest.raises(ValueError, match="g: expected shape"):
            kernel(a, b, operands={"g": np.ones(shape, np.float32), "c": 2})


@pytest.mark.parametrize(
    ("epilogue", "operands", "error", "words"),
    [
        ("acc * g", {}, shapejit.InvalidProblem, "g is missing"),
        ("acc", {"g": 1}, shapejit.InvalidProblem, "not an operand"),
        (None, {"g": 1}, shapejit.InvalidProblem, "epilogue: is missing"),
        ("acc bias=1", None, shapejit.InvalidProblem, "at character 5"),
        ("acc # * 2", None, shapejit.InvalidProblem, "at character 5"),
        ("acc * g", {"g:row,h": 1}, ValueError, "is not a name"),
        ("acc * g", {"g": np.ones(3, np.float32)}, ValueError, "g: its shape"),
        ("acc * g", {"g": np.ones(2, np.int64)}, TypeError, "g: expected floats"),
        ("acc * g", {"g": "2"}, TypeError, "g: expected an array"),
        (abs, None, TypeError, "epilogue: expected a string"),
    ],
)
def test_a_wrong_argument_is_named(random, epilogue, operands, error, words):
    with pytest.raises(error, match=words):
        shapejit.matmul(random(2, 2), random(2, 2), epilogue=epilogue, operands=operands)


def test_a_product_that_borrows_a_workspace_can_be_captured():
    if not torch.cuda.is_available():
        pytest.skip("PyTorch has no GPU here")
    a, b = torch.randn(3, 90001, device="cuda"), torch.randn(90001, 5, device="cuda")
    assert "slices=" in shapejit.compile("gemm m=3 n=5 k=90001", "cuda").plan
    shapejit.matmul(a, b)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        c = shapejit.matmul(a, b)
    for _ in range(3):
        b.normal_()
        graph.replay()
        torch.testing.assert_close(c, (a.double() @ b.double()).float(), atol=1e-2, rtol=0)


def test_a_one_shot_convolution_waits_for_nothing_and_can_be_captured():
    if not torch.cuda.is_available():
        pytest.skip("PyTorch has no GPU here")
    x, w = torch.randn(2, 16, 9, 9, device="cuda"), torch.randn(24, 16, 3, 3, device="cuda")
    shapejit.conv2d(x, w)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = shapejit.conv2d(x, w)
    w.normal_()
    graph.replay()
    torch.testing.assert_close(
        y, functional.conv2d(x.double(), w.double()).float(), atol=1e-4, rtol=0
    )
