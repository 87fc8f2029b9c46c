"""The backend notices weights that change, however they do."""

import gc
import weakref

import pytest
import torch
from backend_support import Model, assert_all_taken, assert_close, compiled, images, through_data
from torch import nn

from shapejit.torch import optimize

pytestmark = pytest.mark.usefixtures("inference")


def in_place(model):
    model.conv.weight.mul_(2)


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


def test_a_sparse_buffer_can_be_loaded():
    model, x = Model(lambda m, x: torch.sparse.mm(m.links, m.fc(x))), torch.randn(4, 8)
    model.register_buffer("links", torch.eye(4).to_sparse())
    fast = optimize(model, x)
    in_place(model), through_data(model)
    fast.load_state_dict(model.state_dict())
    assert_close(fast(x), model(x))
