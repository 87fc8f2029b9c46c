import numpy as np
import pytest
import torch
from torch.nn import functional

import shapejit
from shapejit import _packs


def reference(x, w, bias=None, padding=(0, 0, 0, 0), **options):
    x, w = (torch.tensor(np.array(array, np.float64)) for array in (x, w))
    top, left, bottom, right = padding
    y = functional.conv2d(functional.pad(x, (left, right, top, bottom)), w, **options).numpy()
    return y if bias is None else y + bias[:, None, None]


def assert_close(got, expected):
    np.testing.assert_allclose(got, expected, atol=5e-4, strict=False)
    assert got.shape == expected.shape


def channels_last(array):
    return np.ascontiguousarray(array.transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2)


def read_only(array):
    array.flags.writeable = False
    return array


VIEWS = {
    "dense": lambda a: a,
    "channels_last": channels_last,
    "sliced": lambda a: np.repeat(a, 2, axis=3)[..., 1::2],
    "channel_range": lambda a: channels_last(np.concatenate([a, a], 1))[:, 1 : 1 + a.shape[1]],
    "reversed": lambda a: a[::-1, ::-1, ::-1, ::-1],
    "broadcast": lambda a: np.broadcast_to(a[:1, :1], a.shape),
    "fortran": np.asfortranarray,
    "read_only": read_only,
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_every_operand_may_be_a_view(random, view):
    x, w, residual = view(random(2, 6, 9, 8)), view(random(4, 3, 3, 3)), view(random(2, 4, 9, 8))
    bias = random(8)[::2]
    y = shapejit.conv2d(x, w, bias, padding=1, groups=2, residual=residual, act="relu")
    assert_close(y, np.maximum(reference(x, w, bias, (1,) * 4, groups=2) + residual, 0))


@pytest.mark.parametrize("name", ["dense", "channels_last", "sliced", "reversed", "fortran"])
def test_out_may_be_a_view(random, name):
    x, w, residual = random(2, 3, 7, 7), random(5, 3, 3, 3), random(5, 1, 1)
    out = VIEWS[name](random(2, 5, 5, 5))
    assert shapejit.conv2d(x, w, residual=residual, out=out) is out
    assert_close(out, reference(x, w) + residual)


@pytest.mark.parametrize(
    "padding, four", [(2, (2, 2, 2, 2)), ((1, 3), (1, 3, 1, 3)), ([0, 1, 2, 3], (0, 1, 2, 3))]
)
def test_windows(random, padding, four):
    x, w = random(1, 3, 11, 12), random(4, 3, 2, 3)
    y = shapejit.conv2d(x, w, stride=(2, np.int64(1)), dilation=2, padding=padding)
    assert_close(y, reference(x, w, None, four, stride=(2, 1), dilation=2))


def test_the_result_is_channels_last_if_x_is(random):
    x, w = random(2, 3, 5, 5), random(4, 3, 1, 1)
    assert shapejit.conv2d(x, w).flags.c_contiguous
    assert shapejit.conv2d(channels_last(x), w).transpose(0, 2, 3, 1).flags.c_contiguous


def test_changed_weights_are_packed_again(random):
    x, w = random(1, 8, 8, 8), random(8, 8, 3, 3)
    for _ in range(3):
        assert_close(shapejit.conv2d(x, w), reference(x, w))
        assert_close(shapejit.conv2d(x, w), reference(x, w))
        w[-1, -1, -1, -1] += 1


def test_out_may_be_an_input(random):
    x, w, residual = random(1, 4, 6, 6), random(4, 4, 3, 3), random(1, 4, 6, 6)
    plain = reference(x, w, None, (1,) * 4)
    expected = plain + residual
    assert_close(shapejit.conv2d(x, w, padding=1, residual=residual, out=residual), expected)
    expected = plain + x
    assert_close(shapejit.conv2d(x, w, padding=1, residual=x, out=x), expected)


def test_an_empty_batch(random):
    assert shapejit.conv2d(random(0, 3, 5, 5), random(4, 3, 3, 3)).shape == (0, 4, 3, 3)


@pytest.mark.parametrize("view", [VIEWS["dense"], channels_last])
def test_quantized(random, view):
    x, w = view(random(2, 5, 6, 6, dtype=np.uint8)), random(7, 5, 3, 3, dtype=np.int8)
    bias, scales = random(7, dtype=np.int16).astype(np.int32), random(7) / 64
    sums = reference(x.astype(int) - 9, w, bias, (1,) * 4)
    numbers = shapejit.Quantization(x_scale=0.5, x_zero=9, w_scale=scales, y_scale=2, y_zero=100)
    exact = shapejit.conv2d(x, w, bias, padding=1, quantization=numbers, out_dtype=np.int32)
    np.testing.assert_array_equal(exact, sums.astype(np.int32), strict=True)
    rounded = np.rint((0.5 * scales)[:, None, None] * sums.astype(np.float32) / 2) + 100
    y = shapejit.conv2d(x, w, bias, padding=1, quantization=numbers)
    np.testing.assert_array_equal(y, rounded.clip(0, 255).astype(np.uint8), strict=True)


def test_local2d_with_the_same_filters_everywhere_is_a_convolution(random):
    x, w, bias = random(3, 4, 7, 9)[:, :, ::-1], random(6, 2, 3, 2), random(6)
    shared = w.reshape(2, 3, 2, 3, 2).transpose(0, 2, 3, 4, 1)[:, None, None]
    weights = np.broadcast_to(shared, (2, 4, 5, 2, 3, 2, 3))
    y = shapejit.local2d(x, weights, bias, stride=2, padding=1, act="relu")
    assert_close(y, np.maximum(reference(x, w, bias, (1,) * 4, stride=2, groups=2), 0))
    with pytest.raises(ValueError, match=r"w: expected \(G, 5, 8, 4/G"):
        shapejit.local2d(x, weights)


@pytest.mark.parametrize(
    "change, error, cause",
    [
        ({"x": [[1.0]]}, TypeError, "x: expected an array, got list"),
        ({"x": None}, TypeError, "x: expected an array"),
        ({"x": np.ones((3, 5, 5), "f")}, ValueError, "x: expected NxCxHxW"),
        ({"x": np.ones((1, 3, 5, 5), "i8")}, TypeError, "no arithmetic on int64"),
        ({"x": np.ones((1, 3, 5, 5), ">f4")}, TypeError, "no arithmetic on opaque32"),
        ({"x": np.ones((1, 3, 5, 5), object)}, TypeError, "objects"),
        ({"x": np.ones((1, 3, 5, 5)), "out": None}, TypeError, "takes f32, s8 or u8, not f64"),
        ({"w": np.ones((4, 3, 3, 3))}, TypeError, "w: expected float32, got float64"),
        ({"w": np.ones((4, 2, 3, 3), "f")}, ValueError, "for C=3 and groups=1"),
        ({"w": np.ones((4, 3, 6, 3), "f")}, ValueError, "larger than the padded image"),
        ({"bias": np.ones(3, "f")}, ValueError, r"bias: expected shape \(4,\)"),
        ({"stride": 0}, ValueError, "stride: must be at least 1"),
        ({"stride": 1.5}, TypeError, "stride: expected integers"),
        ({"padding": "same"}, TypeError, "padding: expected integers"),
        ({"padding": (1, 2, 3)}, ValueError, "padding: expected 1 or 2 or 4"),
        ({"act": "rleu"}, ValueError, "act: .*relu"),
        ({"act": "relu flip=1"}, ValueError, "act: expected a name"),
        ({"residual": np.ones((1, 4, 3, 2), "f")}, ValueError, "does not broadcast"),
        ({"out": np.ones((1, 4, 3, 3))}, TypeError, "out: expected float32"),
        ({"out": np.broadcast_to(np.float32(0), (1, 4, 3, 3))}, ValueError, "read-only"),
        ({"quantization": shapejit.Quantization()}, TypeError, "8-bit"),
    ],
)
def test_a_wrong_argument_is_named_and_nothing_is_written(random, change, error, cause):
    out = np.zeros((1, 4, 3, 3), np.float32)
    with pytest.raises(error, match=cause):
        shapejit.conv2d(**{"x": random(1, 3, 5, 5), "w": random(4, 3, 3, 3), "out": out} | change)
    assert not out.any()


def test_the_direct_algorithm_keeps_a_nan_to_its_windows(random):
    x, w = random(1, 32, 24, 24), random(32, 32, 3, 3)
    x[0, 0, 12, 12] = np.nan
    assert np.isnan(shapejit.conv2d(x, w, algo="direct")[0, 0]).sum() == 9
    assert np.isnan(shapejit.conv2d(x, w, algo="winograd6")[0, 0]).sum() > 9


def test_algo_and_math_are_fields_of_the_problem(random, tmp_path, monkeypatch):
    monkeypatch.setenv("SHAPEJIT_RECORD", str(tmp_path / "lines"))
    shapejit.configure(cache_dir="")
    x = random(1, 2, 3, 3)
    shapejit.conv2d(x, random(2, 2, 3, 3), math="tf32")
    shapejit.local2d(x, random(1, 1, 1, 2, 3, 3, 2), math="tf32")
    shapejit.matmul(x, x, math="tf32")
    assert (tmp_path / "lines").read_text().count("math=tf32") == 3
    with pytest.raises(ValueError, match="algo: expected a name"):
        shapejit.conv2d(x, x, algo="direct pad=1")
    with pytest.raises(shapejit.InvalidProblem, match="math: .*tf32"):
        shapejit.matmul(x, x, math="fast")


def test_images_of_many_sizes_share_the_packed_weights(random):
    w = random(16, 4, 2, 2)
    before = _packs._recent._bytes
    for width in range(2, 300):
        shapejit.conv2d(random(1, 4, 2, width), w)
    assert _packs._recent._bytes - before < 10 * w.nbytes


def test_the_oldest_packed_weights_go_at_the_limit(random, monkeypatch):
    monkeypatch.setattr(_packs, "_LIMIT_BYTES", 50_000)
    x, filters = random(1, 4, 2, 2), random(200, 16, 4, 2, 2)
    for w in filters:
        np.testing.assert_allclose(shapejit.conv2d(x, w).flat, np.tensordot(w, x[0], 3), atol=1e-5)
    assert 45_000 < _packs._recent._bytes <= 50_000
