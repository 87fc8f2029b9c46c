"""Convolutions in one and three dimensions, and transposed ones, against PyTorch and ONNX."""

import mmap
import warnings

import numpy as np
import onnx
import pytest
import torch
from arrays import scattered
from onnx.backend.test.case.node import collect_testcases
from torch.nn import functional

import shapejit
from shapejit.onnx._manifest import window_of

pytestmark = pytest.mark.usefixtures("inference")

# The function, the shapes of x and w, and its keywords.
LAYERS = {
    "dilated": ("conv1d", (2, 6, 41), (10, 6, 7), {"dilation": 3, "padding": 9}),
    "depthwise": ("conv1d", (2, 20, 70), (20, 1, 31), {"padding": 15, "groups": 20}),
    "video": ("conv3d", (1, 3, 5, 12, 9), (8, 3, 3, 5, 3), {"stride": (1, 2, 2), "padding": 1}),
    "grouped": ("conv3d", (2, 4, 4, 5, 6), (6, 2, 2, 2, 2), {"groups": 2, "dilation": (2, 1, 1)}),
    "vocoder": ("conv_transpose1d", (1, 16, 20), (16, 8, 16), {"stride": 8, "padding": 4}),
    "inverse_stft": ("conv_transpose1d", (1, 18, 7), (18, 1, 1024), {"stride": 256}),
    "up": (
        "conv_transpose2d",
        (2, 6, 5, 7),
        (6, 4, 3, 3),
        {"stride": 2, "padding": 1, "output_padding": (1, 0), "groups": 2},
    ),
    "gaps": ("conv_transpose3d", (1, 4, 3, 2, 4), (4, 5, 2, 1, 2), {"stride": (2, 2, 3)}),
}
each_layer = pytest.mark.parametrize("name, x, w, options", LAYERS.values(), ids=LAYERS)


def assert_close(got, expected):
    torch.testing.assert_close(torch.as_tensor(got), expected, rtol=1e-4, atol=1e-4)


@each_layer
def test_a_call_in_each_layout(device, name, x, w, options):
    x, w = torch.randn(x, device=device), torch.randn(w, device=device)
    plain = getattr(functional, name)(x, w, **options)
    bias, gate = torch.randn(plain.shape[1], device=device), torch.randn_like(plain[0, :1])
    expected = (plain + bias.view(-1, *[1] * (x.dim() - 2))).relu() * gate
    epilogue = {"epilogue": "relu(acc) * gate", "operands": {"gate": gate}}
    assert_close(getattr(shapejit, name)(x, w, bias, **options, **epilogue), expected)
    x, w = (own.movedim(1, -1).contiguous().movedim(-1, 1) for own in (x, w))
    y = getattr(shapejit, name)(x, w, **options)
    assert_close(y, plain)
    assert y.movedim(1, -1).is_contiguous() and y.grad_fn is None


@each_layer
def test_any_strides(random, name, x, w, options):
    generator = np.random.default_rng(3)
    for _ in range(5):
        arrays = [scattered(generator, random(*shape)) for shape in (x, w)]
        expected = getattr(functional, name)(*(torch.tensor(a.copy()) for a in arrays), **options)
        out = scattered(generator, random(*expected.shape))
        getattr(shapejit, name)(*arrays, **options, out=out)
        assert_close(out.copy(), expected)


@each_layer
def test_a_traced_call_has_the_shape_of_a_real_one(name, x, w, options):
    def layer(x, w):
        return getattr(shapejit, name)(x, w, **options)

    x, w = torch.randn(x), torch.randn(w)
    with torch._subclasses.FakeTensorMode() as mode:
        fake = layer(mode.from_tensor(x), mode.from_tensor(w))
    assert (fake.shape, fake.stride()) == (layer(x, w).shape, layer(x, w).stride())


def statement_fields(options):
    names = {"padding": "pad", "output_padding": "output_pad"}
    numbers = {key: "x".join(map(str, np.ravel(value))) for key, value in options.items()}
    return " ".join(f"{names.get(key, key)}={value}" for key, value in numbers.items())


@each_layer
def test_a_graph_folds_a_batch_norm(device, name, x, w, options):
    x, w = torch.randn(x), torch.randn(w)
    plain = getattr(functional, name)(x, w, **options)
    statistic = torch.rand(plain.shape[1]) + 0.5
    graph = shapejit.Graph().constant("w", w).constant("statistic", statistic)
    graph.add(f"""
        x = input shape={",".join(map(str, x.shape))}
        conv = {name} x=x w=w {statement_fields(options)}
        norm = batch_norm x=conv mean=statistic variance=statistic
        y = elementwise epilogue="relu(norm)"
        output y""")
    assert len(graph.kernels(device)) == 1
    expected = functional.batch_norm(plain, statistic, statistic).relu()
    assert_close(graph.compile(device)(x.to(device)).cpu(), expected)


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_a_graph_has_the_gradients(device, rank):
    x, w = torch.randn(2, 4, *[7] * rank), torch.randn(6, 2, *[3] * rank)
    dy, window = torch.randn(2, 6, *[4] * rank), "stride=2 pad=1 groups=2"
    shape = ",".join(map(str, x.shape))
    graph = shapejit.Graph().constant("w", w)
    graph.add(f"""
        x = input shape={shape}
        dy = input shape={",".join(map(str, dy.shape))}
        dx = conv{rank}d_backward_data dy=dy w=w shape={shape} {window}
        masked = elementwise epilogue="dx * (x > 0)"
        dw = conv{rank}d_backward_weights x=x dy=dy kernel=3 {window}
        halved = elementwise epilogue="dw * 0.5"
        output masked halved""")
    masked, halved = graph.compile(device)(x.to(device), dy.to(device))
    options = {"stride": 2, "padding": 1, "groups": 2}
    dx = getattr(torch.nn.grad, f"conv{rank}d_input")(x.shape, w, dy, **options)
    dw = getattr(torch.nn.grad, f"conv{rank}d_weight")(x, w.shape, dy, **options)
    assert_close(masked.cpu(), dx * (x > 0))
    assert_close(halved.cpu(), dw / 2)


VOCODER = """
x = input shape=1x32x500 strides=16000x1x32 dtype=f16
w = constant shape=32x32x7 dtype=f16
activated = elementwise epilogue="leaky_relu(x, 0.1)"
conv = conv1d x=activated w=w pad=3
y = elementwise epilogue="conv + x"
output y
"""


def test_an_activation_moves_into_the_layer_that_reads_it(device):
    graph = shapejit.Graph(VOCODER)
    ((name, line),) = graph.kernels("cuda:sm_90")
    assert name == "activated+conv+y" and "x_slope=0.1" in line
    if device == "cuda":
        x, w = torch.randn(1, 32, 500).half().cuda(), (torch.randn(32, 32, 7) / 15).half()
        expected = functional.conv1d(functional.leaky_relu(x, 0.1), w.cuda(), padding=3) + x
        y = graph.constant("w", w).compile("cuda")(x)
        torch.testing.assert_close(y, expected, rtol=4e-3, atol=4e-3)


def test_causal_padding_is_padding():
    x, w = torch.randn(2, 8, 30), torch.randn(8, 1, 4)
    expected = functional.conv1d(functional.pad(x, (3, 0)), w, groups=8)
    assert_close(shapejit.conv1d(x, w, padding=(3, 0), groups=8), expected)


@pytest.mark.parametrize(
    "name, x, w, options, cause",
    [
        ("conv1d", (1, 2, 3, 4), (2, 2, 1), {}, "x: expected NxCxL"),
        ("conv3d", (1, 2, 3, 3, 3), (2, 3, 1, 1, 1), {}, r"w: expected Kx\(C/groups\)xTxRxS"),
        ("conv3d", (1, 2, 3, 3, 3), (2, 2, 1, 1, 1), {"stride": (1, 1)}, "stride: expected 1 or 3"),
        ("conv1d", (1, 2, 3), (2, 2, 5), {}, "w: its 5 window is larger"),
        ("conv_transpose1d", (1, 2, 3), (3, 2, 1), {}, r"w: expected Cx\(K/groups\)xS"),
        ("conv_transpose1d", (1, 2, 3), (2, 2, 1), {"padding": 2}, "padding: .* takes off all"),
        ("conv_transpose1d", (1, 2, 3), (2, 2, 1), {"output_padding": -1}, "output_padding: must"),
        ("conv_transpose1d", (1, 2, 3), (2, 2, 1), {"groups": 0}, "groups: must be at least 1"),
    ],
)
def test_bad_arguments(random, name, x, w, options, cause):
    with pytest.raises(ValueError, match=cause):
        getattr(shapejit, name)(random(*x), random(*w), **options)


def test_the_cases_of_onnx(device):
    with warnings.catch_warnings(action="ignore"):
        cases = [case for case in collect_testcases(None) if len(case.model.graph.node) == 1]
    cases = [
        case for case in cases if case.model.graph.node[0].op_type in ("Conv", "ConvTranspose")
    ]
    assert len(cases) >= 15
    for case in cases:
        (node,), ((inputs, (expected,)),) = case.model.graph.node, case.data_sets
        attributes = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
        x, w = inputs[:2]
        window = window_of(node.op_type, x.shape, w.shape, attributes)
        options = {"stride": window.stride, "dilation": window.dilation, "padding": window.pad}
        options |= {"output_padding": window.output_pad} if window.output_pad else {}
        name = f"conv{'_transpose' * bool(window.output_pad)}{x.ndim - 2}d"
        tensors = [torch.tensor(array, device=device) for array in inputs]
        y = getattr(shapejit, name)(*tensors, **options, groups=attributes.get("group", 1))
        np.testing.assert_allclose(y.cpu(), expected, rtol=1e-5, err_msg=case.name)


@pytest.mark.parametrize("name", ["conv3d", "conv_transpose3d"])
def test_slices_that_lie_past_2_to_the_31_elements(random, name):
    def spread(shape):
        """Only the pages that it touches take memory."""
        memory = mmap.mmap(-1, 2**34, mmap.MAP_PRIVATE | 0x4000)  # MAP_NORESERVE
        return np.ndarray(shape, np.float32, memory, strides=(0, 4, 2**32 + 4096, 512, 32))

    x, w, out = spread((1, 8, 4, 5, 6)), random(8, 8, 3, 3, 3), spread((1, 8, 4, 5, 6))
    x[:] = random(*x.shape)
    getattr(shapejit, name)(x, w, padding=1, out=out)
    expected = getattr(functional, name)(torch.tensor(x.copy()), torch.tensor(w), padding=1)
    assert_close(out.copy(), expected)


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
@pytest.mark.parametrize("name, groups", [("conv3d", 1), ("conv3d", 32), ("conv_transpose3d", 1)])
def test_a_video_of_more_than_2_to_the_31_elements(device, name, groups):
    x = torch.randn(1, 68, 1024, 1024, 32, dtype=torch.half, device=device).movedim(-1, 1)
    w = torch.randn(32, 32 // groups, 3, 3, 3, dtype=torch.half, device=device) / 30
    y = getattr(shapejit, name)(x, w, padding=1, groups=groups)
    corner = getattr(functional, name)(
        x[..., -3:, -9:, :].float(), w.float(), padding=1, groups=groups
    )
    got = y[..., -2:, -8:, :].float()
    torch.testing.assert_close(got, corner[..., 1:, 1:, :], rtol=2e-3, atol=2e-3)
