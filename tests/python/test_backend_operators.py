"""Each operator that the backend translates, against eager PyTorch."""

import math

import pytest
import torch
from torch import nn
from torch.nn import functional as f

from shapejit.torch import report
from shapejit.torch._report import observing

pytestmark = pytest.mark.usefixtures("inference")


def causal(x):
    return torch.ones(x.shape[2], x.shape[2], dtype=torch.bool, device=x.device).tril()


def rms(x):
    wide = x.float()
    return (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


def padded_in_place(x):
    y = torch.empty_like(x)
    y.copy_(x[:1])
    return y


# Each takes x and y of 2x4x6x8, and gives a list.
FUNCTIONS = {
    "arithmetic": lambda x, y: [
        torch.add(x, y, alpha=-2),
        3 - x,
        torch.sub(x, y[0], alpha=0.5),
        x * -1e-3,
        x / (y.abs() + 1),
        -x,
        (y.abs() + 1).reciprocal(),
        torch.addcmul(x, x, y, value=-3),
        torch.maximum(x, y),
        torch.minimum(x, y),
        *((x.abs() + 0.5) ** power for power in (-2, -1, -0.5, 0.5, 1, 2, 3, 4)),
    ],
    "functions": lambda x, y: [
        x.erf(),
        x.exp(),
        (x.abs() + 1).log(),
        x.tanh(),
        x.abs().sqrt(),
        (x.abs() + 1).rsqrt(),
        x.clamp(-0.5, 1),
        x.clamp(min=y),
        x.clamp_max(0.1),
        x.clamp_min(-0.1),
    ],
    "activations": lambda x, y: [
        x.relu(),
        f.relu6(4 * x),
        f.hardtanh(x),
        x.sigmoid(),
        f.hardsigmoid(4 * x),
        f.hardswish(4 * x),
        f.silu(x),
        f.mish(x),
        f.gelu(x),
        f.gelu(x, approximate="tanh"),
        f.leaky_relu(x, -0.2),
        f.prelu(x, y[0, :, 0, 0]),
        f.elu(x),
        f.selu(x),
        f.softplus(x),
        f.softplus(x, 2, 1),
        f.glu(x, 1),
    ],
    "choices": lambda x, y: [
        torch.where(x > y, x, 2.0),
        x.masked_fill(y <= 0, -math.inf),
        (x != y).to(x.dtype),
        x * (y >= 1),
        x < 0,
        x == y,
    ],
    "views": lambda x, y: [
        x.permute(3, 0, -2, 1) * 2,
        x[0, 1].t() * 2,
        x.transpose(-1, 1).reshape(8, -1) * 2,
        x[:, 1:-1, -3:, ::3] * 2,
        x[:, -1, None, -100:100] * 2,
        x[:, :1].expand(3, 2, 4, 6, 8) * y,
        x.unbind(2)[3] * x.split([1, 3], 1)[0][:, :, 0],
        x.chunk(3, -1)[2] * 2,
        x[0, 0, 0, 0] * 2,
    ],
    "moves": lambda x, y: [
        torch.cat([x, y[:, :1], x.new_empty(0)], 1),
        torch.stack([x, y], -1),
        f.pad(x, (1, 0, 2, 3), value=-1.5),
        x.roll((-1, 2), (1, 3)),
        x.repeat(2, 1, 2, 1),
        f.pixel_shuffle(x, 2),
        x.mT.contiguous(),
        padded_in_place(x),
    ],
    "products": lambda x, y: [
        x @ y.mT,
        x @ y[0, 0].t(),
        f.linear(x, y[0, 0], y[0, 0, :, 0]),
        torch.addmm(y[0, 0, :, :6], x[0, 0], y[1, 1].t(), beta=2, alpha=-1),
        torch.baddbmm(y[0, :, :, :1], x[0], y[1].mT, beta=0, alpha=0.5),
        torch.einsum("abcd,abed->bace", x, y),
    ],
    "attention": lambda x, y: [
        f.scaled_dot_product_attention(x, y, y),
        f.scaled_dot_product_attention(x, y, x, is_causal=True, scale=0.2),
        f.scaled_dot_product_attention(x, y, y, causal(x)),
        f.scaled_dot_product_attention(x, y, y, y[:, :1, :, :6]),
    ],
    "norms": lambda x, y: [
        f.layer_norm(x, (6, 8), y[0, 0], y[0, 1]),
        f.layer_norm(x, (8,)),
        f.rms_norm(x, (8,), y[0, 0, 0], 1e-5),
        rms(x),
        f.group_norm(x, 2, y[0, :, 0, 0], y[1, :, 0, 0]),
        f.instance_norm(x),
        x.softmax(1),
        x.softmax(-1, torch.float32),
        f.batch_norm(x, y[0, :, 0, 0].clone(), y[0, :, 0, 1].abs() + 1),
        f.normalize(x, dim=1),
    ],
    "reductions": lambda x, y: [
        x.sum(),
        x.sum((0, -1)),
        x.mean(2, keepdim=True),
        x.amax((1, 2)),
        x.max(),
        x.max(1).values,
        x.norm(dim=(2, 3)),
        x.var(1),
        x.std((2, 3), correction=0, keepdim=True),
    ],
    "pools": lambda x, y: [
        f.max_pool2d(x, 3, 2, 1),
        f.max_pool2d(x[0], (2, 3), dilation=2, ceil_mode=True),
        f.avg_pool2d(x, 3, 2, 1, ceil_mode=True),
        f.avg_pool2d(x, 3, 1, 1, count_include_pad=False),
        f.adaptive_avg_pool2d(x, (4, 3)),
        f.adaptive_max_pool2d(x, 5),
        f.avg_pool1d(x[0], 2),
    ],
    "resizes": lambda x, y: [
        f.interpolate(x, scale_factor=2),
        f.interpolate(x, (5, 11), mode="nearest-exact"),
        f.interpolate(x, scale_factor=(1.7, 0.8), mode="bilinear"),
        f.interpolate(x, 9, mode="bilinear", align_corners=True),
        f.interpolate(x, scale_factor=1.5, mode="bilinear", align_corners=True),
    ],
}

LAYERS = {
    "conv2d": lambda: nn.Conv2d(4, 6, (3, 2), (2, 1), (1, 2), (1, 2), groups=2),
    "padded": lambda: nn.Sequential(nn.ZeroPad2d((0, 1, 2, 0)), nn.Conv2d(4, 4, 3, padding=1)),
    "conv3d": lambda: nn.Sequential(
        nn.Unflatten(1, (2, 2)),
        nn.ConstantPad3d((1, 0, 0, 2, 1, 1), 0),
        nn.Conv3d(2, 5, 3, (1, 2, 1)),
    ),
    "conv_transpose": lambda: nn.Sequential(
        nn.ConvTranspose2d(4, 6, 3, 2, 1, 1, 2), nn.BatchNorm2d(6)
    ),
    "conv1d": lambda: nn.Sequential(nn.Flatten(2), nn.Conv1d(4, 5, 3, 2, 2, 2), nn.BatchNorm1d(5)),
    "weight_norm": lambda: nn.utils.parametrizations.weight_norm(nn.Linear(8, 3)),
}


def assert_all_taken_and_right(function, *inputs):
    compiled = torch.compile(function, backend="shapejit", fullgraph=True)
    tolerance = 1e-5 if inputs[0].dtype == torch.float32 else 2e-2
    for got, expected in zip(compiled(*inputs), function(*inputs), strict=True):
        torch.testing.assert_close(got, expected, rtol=tolerance, atol=tolerance)
    made = report(compiled, *inputs)
    assert made.left == []
    return made


@pytest.fixture(params=[torch.float32, torch.float16])
def where(request, device):
    if device == "cpu" and request.param != torch.float32:
        pytest.skip("the CPU has no convolutions in half types")
    return {"device": device, "dtype": request.param}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions(name, where):
    assert_all_taken_and_right(FUNCTIONS[name], *torch.randn(2, 2, 4, 6, 8, **where))


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_is_one_kernel(name, where):
    layer = LAYERS[name]().to(**where).eval()
    made = assert_all_taken_and_right(lambda x: [layer(x)], torch.randn(2, 4, 6, 8, **where))
    assert len(made.kernels) == 1


def test_a_written_out_rms_norm_is_one_kernel(where):
    made = assert_all_taken_and_right(lambda x: [rms(x)], torch.randn(3, 40, **where))
    assert [line.split()[0] for _, line, *_ in made.kernels] == ["normalize"]


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: (x * 1e9).sin(), "no such operation"),
        (lambda x: x.div(0.3, rounding_mode="floor"), "rounds its quotient"),
        (lambda x: x.abs() ** 1.7, "exponent"),
        (lambda x: x.masked_fill(x > 0, math.nan), "NaN"),
        (lambda x: x.long() + 2**40 + 1, "torch.int64"),
        (lambda x: x.double() / 3, "torch.float64"),
        (lambda x: x.max(1).indices, "more than its first result"),
        (lambda x: f.conv2d(x, x), "filters change"),
        (lambda x: f.avg_pool2d(x, 2, divisor_override=3), "divisor"),
        (lambda x: f.pad(x, (-1, 1)), "negative"),
        (lambda x: x.mean() == x.half(), "rounded values"),
        (lambda x: x[:, :0].softmax(-1), "empty"),
        (lambda x: x.view(2, 2, 2, 2, 3, 2, 2, 2, 1).softmax(0), "limit of 8"),
    ],
)
def test_what_is_left_is_right_and_has_a_reason(function, reason):
    def model(x):
        return x.softmax(-1), function(x)

    x = torch.randn(2, 4, 6, 8)
    compiled = torch.compile(model, backend="shapejit", options={"fallback": "eager"})
    torch.testing.assert_close(compiled(x), model(x), equal_nan=True)
    assert any(reason in row[1] for row in report(compiled, x).left)


def test_pooling_to_one_pixel_in_channels_last_stays_in_its_region():
    model = nn.Sequential(nn.Conv2d(4, 6, 3), nn.AdaptiveAvgPool2d(1), nn.Conv2d(6, 2, 1))
    model = model.eval().to(memory_format=torch.channels_last)
    x = torch.randn(2, 4, 6, 8).contiguous(memory_format=torch.channels_last)
    compiled = torch.compile(model, backend="shapejit")
    with observing() as seen:
        torch.testing.assert_close(compiled(x), model(x))
    assert len(seen.regions) == 1


def test_a_view_with_other_strides_is_right():
    def model(x):
        return x.softmax(-1).as_strided((4, 4), (1, 4)).softmax(-1)

    x = torch.randn(4, 4)
    torch.testing.assert_close(torch.compile(model, backend="shapejit")(x), model(x))


def test_a_crop_does_not_cancel_the_padding_of_a_layer():
    layers = nn.Sequential(nn.ZeroPad2d((-1, 0, 0, -1)), nn.Conv2d(4, 5, 3, padding=1))
    x = torch.randn(2, 4, 6, 7)
    torch.testing.assert_close(torch.compile(layers, backend="shapejit")(x), layers(x))
