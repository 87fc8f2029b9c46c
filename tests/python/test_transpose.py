import time

import numpy as np
import pytest

import shapejit


@pytest.mark.parametrize("dtype", ["?", "i2", ">f4", "i8", "c8", "c16", "S4"])
def test_any_type_moves(dtype):
    x = np.arange(2 * 19 * 21).reshape(2, 19, 21).astype(dtype)[:, ::-1, 1:]
    y = shapejit.transpose(x, (-1, 0, 1), wait=False)
    np.testing.assert_array_equal(y, x.transpose(2, 0, 1), strict=True)
    assert y.flags.c_contiguous


@pytest.mark.parametrize("shape", [(), (5,), (0, 3), (1, 1), (2, 3, 4, 5)])
def test_the_axes_are_reversed_by_default(random, shape):
    x = random(*shape)
    np.testing.assert_array_equal(shapejit.transpose(x), x.T, strict=True)


def test_in_place(random):
    x = random(9, 9)
    expected = x.T.copy()
    np.testing.assert_array_equal(shapejit.transpose(x, out=x), expected)


@pytest.mark.parametrize("axes", [(0, 0), (0, 2), (0,), (-3, 0)])
def test_axes_must_be_a_permutation(random, axes):
    with pytest.raises(ValueError, match="not a permutation"):
        shapejit.transpose(random(2, 3), axes)


def test_a_call_that_does_not_wait_is_specialized_later(random):
    x = random(33, 47)
    np.testing.assert_array_equal(shapejit.transpose(x, wait=False), x.T)
    assert shapejit.counters()["generic"] == 1
    while shapejit.compile("transpose shape=33x47", wait=False).is_generic:
        assert shapejit.counters()["failed"] == 0
        time.sleep(0.01)
    assert shapejit.counters()["compiled"] == 1


@pytest.mark.parametrize("dtype", ["datetime64[ms]", "timedelta64[D]", ">f4", ">M8[s]"])
def test_types_with_no_arithmetic_keep_their_type(dtype):
    x = np.arange(24).astype(dtype).reshape(2, 3, 4)[:, ::-1, ::2]
    for y in (shapejit.transpose(x), shapejit.transpose(x, out=np.empty((2, 3, 2), dtype))):
        np.testing.assert_array_equal(y, x.T, strict=True)
