"""With gradients on, the backend computes convolutions and their gradients."""

import pytest
import torch
from backend_support import assert_close, compiled
from torch import nn
from torch.nn import functional

from shapejit.torch import report
from shapejit.torch._training import convolution


@pytest.fixture(autouse=True)
def training(inference):
    with torch.enable_grad():
        yield


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("groups", [1, 2, 4])
def test_gradients_match_finite_differences(device, rank, groups):
    """A layer is linear in each operand, so on small integers the differences are exact."""

    def integers(*shape):
        return torch.randint(-4, 5, shape, device=device).float()

    def loss(x, w, bias):
        window = ([2] * rank, [2] * rank + [1] * rank, [1] * rank, groups)
        return (convolution(x, w, None, bias, dy.shape, True, *window) * dy).sum()

    dy = integers(2, 4, *[3] * rank)
    operands = [integers(2, 4, *[4] * rank), integers(4, 4 // groups, *[3] * rank), integers(4)]
    gradients = torch.autograd.grad(loss(*(own.requires_grad_() for own in operands)), operands)
    with torch.no_grad():
        before = loss(*operands)
        for operand, gradient in zip(operands, gradients, strict=True):
            for index in torch.randperm(operand.numel())[:40]:
                operand.view(-1)[index] += 1
                assert loss(*operands) - before == gradient.flatten()[index]
                operand.view(-1)[index] -= 1


class Layers(nn.Module):
    def __init__(self):
        super().__init__()
        self.volumes = nn.Conv3d(3, 8, 3, stride=(2, 1, 1), padding=1)
        self.images = nn.Sequential(
            nn.Conv2d(16, 16, 5, padding=2, groups=16, bias=False),
            nn.BatchNorm2d(16),
            nn.Tanh(),
            nn.ConvTranspose2d(16, 6, 3, stride=2, padding=1, output_padding=1),
        )
        self.signals = nn.Conv1d(6, 4, 3, dilation=2)

    def forward(self, x):
        y = self.images(self.volumes(x).view(len(x), 16, *x.shape[3:]))
        return self.signals(y.view(len(x), 6, -1))


def step(run, model, x):
    y = run(x)
    return y, torch.autograd.grad(y.float().square().mean(), [x, *model.parameters()])


@pytest.mark.parametrize("fallback", ["eager", "inductor"])
def test_a_step_gives_pytorchs_gradients_and_the_same_bits_again(device, fallback):
    model, x = Layers().to(device), torch.randn(2, 3, 4, 6, 7, device=device, requires_grad=True)
    fast = torch.compile(model, backend="shapejit", options={"fallback": fallback})
    got = step(fast, model, x)
    assert_close(got, step(model, model, x))
    assert_close(got, step(fast, model, x), rtol=0, atol=0)
    assert report(fast, x).nodes_taken == 4


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_autocast(device):
    model, x = Layers().to(device), torch.randn(2, 3, 4, 6, 7, device=device, requires_grad=True)
    fast = compiled(model)
    with torch.autocast(device, torch.float16):
        assert_close(step(fast, model, x), step(model, model, x), rtol=2e-2, atol=2e-3)
        assert report(fast, x).nodes_taken == 4


def test_a_gradient_of_a_gradient():
    layer, x = nn.Conv2d(3, 4, 3, stride=2), torch.randn(2, 3, 8, 8, requires_grad=True)

    def of_penalty(run):
        (dx,) = torch.autograd.grad(run(x).square().sum(), x, create_graph=True)
        return torch.autograd.grad(dx.square().sum(), layer.weight)

    assert_close(of_penalty(compiled(layer)), of_penalty(layer))


@pytest.mark.filterwarnings("ignore:shapejit took nothing")
@pytest.mark.parametrize(
    "function",
    [
        lambda x, w: functional.conv1d(x, w, padding="same"),
        lambda x, w: functional.conv1d(x[0], w),
        lambda x, w: functional.conv1d(x.double(), w.double()),
        lambda x, w: functional.conv1d(x[:0], w),
        lambda x, w: functional.conv_transpose1d(x, w, dilation=3, output_padding=2),
        lambda x, w: torch.vmap(lambda one: functional.conv1d(one[None], w))(x),
        lambda x, w: torch.func.jvp(lambda own: functional.conv1d(own, w), (x,), (x,))[1],
    ],
)
def test_what_has_no_kernel_is_left(function):
    x, w = torch.randn(2, 4, 9), torch.randn(4, 4, 3, requires_grad=True)
    fast = compiled(function)
    assert_close(*(torch.autograd.grad(run(x, w).square().sum(), w) for run in (fast, function)))
    assert report(fast, x, w).nodes_taken == 0
