"""The backend with shapes that change between calls."""

from unittest import mock

import pytest
import torch
from backend_support import Model, assert_all_taken, assert_close, compiled, images
from torch.nn import functional

import shapejit
from shapejit.torch import _region

pytestmark = pytest.mark.usefixtures("inference")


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


def test_a_vocoder_is_one_graph_for_every_length():
    layers = [torch.nn.Conv1d(6, 16, 7, padding=3), torch.nn.LeakyReLU(0.1)]
    layers += [torch.nn.ConvTranspose1d(16, 8, 8, 4, 2), torch.nn.Conv1d(8, 1, 3, dilation=3)]
    model = torch.nn.Sequential(*layers)
    fast = compiled(model, dynamic=True)
    with mock.patch.object(_region, "Graph", wraps=_region.Graph) as new_graph:
        for x in (torch.randn(1, 6, length) for length in (20, 3, 21, 300)):
            assert_close(fast(x), model(x))
    assert new_graph.call_count == 1
    assert_all_taken(fast, x)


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


@pytest.mark.parametrize(
    "function",
    [
        lambda m, x, n: functional.interpolate(m.conv(x), size=(n, n)),
        lambda m, x, n: functional.adaptive_avg_pool2d(m.conv(x), n),
        lambda m, x, n: m.conv(functional.pad(x, (0, 0, 0, -x.shape[2] % 4))),
    ],
)
def test_a_size_that_changes_stays_ours(function):
    model = Model(function)
    fast = compiled(model)
    for n in (5, 6, 8, 9):
        assert_close(fast(x := images(2, n), n), model(x, n))
        assert_all_taken(fast, x, n)


def test_a_correction_may_change():
    model = Model(lambda m, x, n: torch.var(m.fc(x), 2, correction=n))
    fast = compiled(model)
    for n in (2, 3, 4):
        assert_close(fast(x := images(), n), model(x, n))


def test_strides_may_depend_on_the_data():
    def function(m, x):
        places = (m.fc(x) > -9).nonzero().float()
        torch._check(len(places) > 0)
        return places[0].softmax(0), torch.zeros_like(places[0])

    model = Model(function)
    assert_close(compiled(model, fullgraph=True)(x := images()), model(x))


def test_a_tensor_like_a_broadcast_has_the_strides_of_eager():
    model = Model(lambda m, x: (m.fc(x), torch.zeros_like(x[0, 0, 0].expand(4, 8))))
    assert_close(compiled(model)(x := images()), model(x), check_stride=True)


def test_an_rgb_image_with_its_channels_last_can_be_left_to_inductor(device):
    def function(x):
        return functional.interpolate(x, scale_factor=0.5, mode="bilinear") * 2

    x = torch.randn(2, 6, 10, 3, device=device).permute(0, 3, 1, 2)
    assert_close(torch.compile(function, backend="shapejit", dynamic=True)(x), function(x))
