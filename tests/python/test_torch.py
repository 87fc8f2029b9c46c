import copy
import inspect
import pickle

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils import prune

from shapejit.torch import LocallyConnected2d, optimize, report


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(3)


def unfolded(layer, x, weight, bias):
    groups, height, width, *_, filters = weight.shape
    patches = functional.unfold(x, layer.kernel_size, 1, layer.padding[:2], layer.stride)
    patches = patches.view(len(x), groups, -1, height, width)
    y = torch.einsum("ngdhw,ghwdk->ngkhw", patches, weight.flatten(3, 5))
    return y.flatten(1, 2) + bias[:, None, None]


def test_the_local_layer_has_the_gradients_of_its_definition(device):
    layer = LocallyConnected2d(4, 6, (7, 9), (3, 2), stride=2, padding=1, groups=2, device=device)
    x = torch.randn(3, 4, 9, 7, device=device).transpose(2, 3).requires_grad_()
    inputs = (x, layer.weight, layer.bias)
    y, expected = layer(x), unfolded(layer, *inputs)
    torch.testing.assert_close(y, expected)
    for dy in (torch.randn_like(y), y.new_ones(()).expand_as(y)):
        gradients = [torch.autograd.grad(z, inputs, dy, retain_graph=True) for z in (y, expected)]
        torch.testing.assert_close(*gradients)
    with pytest.raises(ValueError, match="x: expected Nx4x7x9"):
        layer(torch.ones(1, 4, 20, 20, device=device))


def test_the_local_layer_learns(device):
    teacher, student = (LocallyConnected2d(2, 2, 5, 3, device=device) for _ in range(2))
    x = torch.randn(128, 2, 5, 5, device=device)
    optimizer = torch.optim.Adam(student.parameters(), 0.05)
    for _ in range(150):
        optimizer.zero_grad()
        (loss := functional.mse_loss(student(x), teacher(x).detach())).backward()
        optimizer.step()
    assert loss < 1e-4


class Model(nn.Module):
    def __init__(self, function, **modules):
        super().__init__()
        self.function = function
        modules = {
            "a": nn.Conv2d(4, 4, 3, padding=1, bias=False),
            "b": nn.Conv2d(4, 4, 1, groups=2),
            "norm": nn.BatchNorm2d(4),
            "relu": nn.ReLU(inplace=True),
            "fc": nn.Linear(6, 6),
        } | modules
        for name, module in modules.items():
            self.add_module(name, module)
            if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d):
                for tensor in (module.weight, module.bias, module.running_mean, module.running_var):
                    nn.init.uniform_(tensor, 0.5, 2)
        self.eval()

    def forward(self, x):
        return self.function(self, x)


def checked(model, *shapes, device="cpu"):
    shapes = shapes or [(2, 4, 5, 6), (1, 4, 3, 6), (0, 4, 3, 6)]
    fast = optimize(model.to(device), torch.randn(shapes[0], device=device))
    exact = copy.deepcopy(model).double()
    for shape in shapes:
        x = torch.randn(shape, device=device)
        torch.testing.assert_close(fast(x.clone()), exact(x.double()).float(), atol=1e-4, rtol=0)
    return fast


def kernels(fast, device):
    made = report(fast, torch.randn(2, 4, 5, 6, device=device))
    assert made.left == []
    return len(made.kernels)


def residual_block(m, x):
    y = m.norm(m.a(x))
    y += m.b(x)
    return m.relu(y)


def input_changes_before_the_addition(m, x):
    y = m.a(x)
    x *= 2
    return y + x


def addition_changes_an_alias(m, x):
    alias = x[:]
    x += m.b(x.tanh())
    return alias


def write_through_a_view(m, x):
    y = m.a(x)
    y.view(-1).zero_()
    return y


def used_twice(m, x):
    y = m.a(x)
    return m.norm(y) * y.relu()


@pytest.mark.parametrize(
    "function, count",
    [
        (residual_block, 2),
        (lambda m, x: functional.gelu(x + m.fc(x)), 1),
        (lambda m, x: functional.gelu(m.fc(x), approximate="tanh"), 1),
        (lambda m, x: m.a(m.a(x).sigmoid()), 2),
        (lambda m, x: functional.hardswish(m.a(x) + x.mean((2, 3), True)), 2),
        (lambda m, x: torch.add(m.a(x), x, alpha=2), 1),
        (lambda m, x: m.a(x) + x.size(1), 1),
        (lambda m, x: m.a(x).view(-1, 6), 1),
        (input_changes_before_the_addition, 2),
        (addition_changes_an_alias, 2),
        (used_twice, 1),
    ],
)
def test_fusion_keeps_the_models_meaning(function, count, device):
    assert kernels(checked(Model(function), device=device), device) == count


@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_named_padding_and_a_single_image():
    model = Model(lambda m, x: m.relu(m.a(x)), a=nn.Conv2d(4, 3, (2, 4), padding="same"))
    checked(model, (2, 4, 5, 6), (4, 5, 6))


def test_a_norm_after_a_linear_layer_is_over_axis_one():
    checked(Model(lambda m, x: m.norm(m.fc(x)).relu(), norm=nn.BatchNorm1d(6)), (3, 6), (3, 6, 6))


def test_says_what_stays_in_pytorch():
    model = Model(
        lambda m, x: functional.linear(m.wide(m.b(m.a(x)).double()).to(x.dtype), m.fc.weight),
        a=nn.Conv2d(4, 4, 3, padding=1, padding_mode="reflect"),
        wide=nn.Conv2d(4, 4, 1, dtype=torch.float64),
        spare=nn.Linear(2, 2),
    )
    model.b.register_forward_hook(lambda module, x, y: -y)
    assert copy.deepcopy(checked(model, (2, 4, 5, 6))).skipped == {
        "wide": "it has no kernel for torch.float64 on cpu",
        "spare": "the example does not reach it, or torch.compile cannot capture it",
    }


def test_a_model_may_branch_on_its_input():
    fast = checked(Model(lambda m, x: m.a(x).view(-1) if len(x) > 1 else m.fc(m.norm(m.b(x)))))
    assert fast.skipped.keys() == {"b", "fc"}


def test_a_model_with_no_kernels_is_warned_of():
    x = torch.ones(2, 8, dtype=torch.float64)
    with pytest.warns(UserWarning, match="took nothing.*no kernel for torch.float64 on cpu"):
        fast = optimize(nn.Linear(8, 4, dtype=x.dtype).eval(), x)
    assert list(fast.skipped) == [""]


class Masked(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(6, 6)

    def forward(self, x, mask=None):
        return self.fc(x) if mask is None else self.fc(x) * mask

    def twice(self, x):
        return self(self(x))


def test_takes_keywords_and_keeps_the_models_methods():
    model, x, mask = Masked().eval(), torch.randn(3, 6), torch.randn(3, 1)
    fast = optimize(model, x=x, mask=mask)
    torch.testing.assert_close(fast(x, mask=mask), model(x, mask))
    assert len(report(fast.twice, x).kernels) == 2
    assert list(inspect.signature(fast.forward).parameters) == ["x", "mask"]


def test_takes_a_module_from_export():
    model, x = Model(residual_block), torch.randn(2, 4, 5, 6)
    fast = copy.deepcopy(optimize(torch.export.export(model, (x,)).module(), x))
    torch.testing.assert_close(fast(x), model(x))
    assert kernels(fast, "cpu") == 2


def accumulates_in_a_constant(m, x):
    total = torch.zeros(2, 4, 5, 6)
    total += m.a(x)
    return total


def remembers(m, x):
    m.earlier = m.a(x) + getattr(m, "earlier", 0)
    return m.earlier


def writes_through_an_attribute(m, x):
    y = m.a(x)
    alias = y.mT
    alias *= 2
    return y


@pytest.mark.parametrize(
    "function",
    [
        accumulates_in_a_constant,
        remembers,
        writes_through_an_attribute,
        write_through_a_view,
        lambda m, x: m.a(input=x) * (2 if isinstance(x, torch.Tensor) else 1),
        lambda m, x: torch.view_as_complex(m.a(x).view(-1, 2)).real,
    ],
)
def test_a_model_with_state_or_aliases_keeps_its_meaning(function):
    model, x = Model(function), torch.randn(2, 4, 5, 6)
    fast = optimize(model, x)
    for _ in range(3):
        torch.testing.assert_close(fast(x), model(x), atol=1e-4, rtol=0)


def test_a_pruned_layer_is_taken():
    model, x = Model(lambda m, x: m.b(m.a(x))), torch.randn(2, 4, 5, 6)
    prune.l1_unstructured(model.a, "weight", 0.5)
    fast = optimize(model, x)
    torch.testing.assert_close(fast(x), model(x))
    assert "a" not in fast.skipped


def test_the_copy_is_independent_and_follows_its_own_state():
    model = nn.Linear(5, 3).eval()
    fast = optimize(model, x := torch.randn(2, 5))
    before = fast(x)
    assert model.weight.requires_grad
    nn.init.normal_(model.weight)
    assert torch.equal(pickle.loads(pickle.dumps(fast))(x), before)
    fast.load_state_dict(optimize(model, x).state_dict())
    torch.testing.assert_close(fast(x), model(x))
    torch.testing.assert_close(fast.double()(x.double()), model.double()(x.double()))


def test_training_is_refused():
    with pytest.raises(ValueError, match="eval"):
        optimize(nn.Linear(2, 2), torch.ones(2))
    with pytest.raises(RuntimeError, match="no gradients"):
        optimize(nn.Linear(2, 2).eval(), torch.ones(2))(torch.ones(2, requires_grad=True))


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_an_optimized_model_replays_in_a_cuda_graph(device):
    x, graph = torch.randn(2, 4, 5, 6, device=device).half(), torch.cuda.CUDAGraph()
    fast = optimize(Model(residual_block).to(device).half(), x)
    fast(x)
    with torch.cuda.graph(graph):
        y = fast(x)
    x.normal_()
    graph.replay()
    assert torch.equal(y, fast(x))


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_a_cuda_graph_sees_newly_loaded_weights(device):
    def network():
        return nn.Sequential(nn.Conv2d(4, 8, 3), nn.Flatten(), nn.Linear(96, 5)).to(device).eval()

    x, graph = torch.randn(2, 4, 5, 6, device=device), torch.cuda.CUDAGraph()
    fast, other = optimize(network(), x), optimize(network(), x)
    fast(x)
    with torch.cuda.graph(graph):
        y = fast(x)
    fast.load_state_dict(other.state_dict())
    graph.replay()
    assert torch.equal(y, other(x))


def test_loaded_weights_reach_the_kernels_of_every_shape(device):
    images = [torch.randn(1, 32, side, side, device=device) for side in (3, 40)]
    fast = optimize(nn.Conv2d(32, 32, 3, device=device).eval(), images[0])
    for assign in (False, True):
        before = [fast(x) for x in images]
        fast.load_state_dict({k: 2 * v for k, v in fast.state_dict().items()}, assign=assign)
        torch.testing.assert_close([fast(x) for x in images], [2 * y for y in before])


def test_tf32_is_used_on_request(device):
    x, layer = torch.randn(64, 256, device=device), nn.Linear(256, 64, device=device).eval()
    strict, rounded = (optimize(layer, x, math=math)(x) for math in (None, "tf32"))
    torch.testing.assert_close(rounded, strict, atol=1e-2, rtol=0)
    assert torch.equal(rounded, strict) == (device == "cpu")
