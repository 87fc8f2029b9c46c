import tracemalloc

import numpy as np
import pytest
from arrays import scattered

import shapejit


@pytest.mark.parametrize("seed", range(4))
def test_agrees_with_numpy_on_any_shapes_and_strides(seed):
    generator = np.random.default_rng(seed)
    for _ in range(150):
        m, n, k, *batch = generator.choice([0, *[1, 2, 3, 5, 17] * 4], 6)
        dtype = generator.choice([np.float32, np.float64])

        def operand(*matrix, batch=batch, dtype=dtype, k=k):
            stack = [extent if generator.random() < 0.7 else 1 for extent in batch]
            shape = (*stack[generator.integers(4) :], *matrix) if generator.random() < 0.8 else (k,)
            array = generator.uniform(-1, 1, shape).astype(dtype)
            return scattered(generator, array) if generator.random() < 0.5 else array

        a, b = operand(m, k), operand(k, n)
        expected = np.asarray(a @ b)
        out = scattered(generator, expected) if expected.ndim and generator.random() < 0.5 else None
        got = shapejit.matmul(a, b, out=out, wait=False)
        np.testing.assert_allclose(got, expected, atol=1e-5, strict=True)


def test_strided_and_broadcast_operands_are_not_copied(random):
    a = random(4, 9, 12)[:, 1:8, 2:10].transpose(0, 2, 1)
    b = np.broadcast_to(random(7, 5), (3, 4, 7, 5))
    np.testing.assert_allclose(shapejit.matmul(a, b), a @ b, atol=1e-5)
    assert shapejit.counters()["emitted"] == 1 and shapejit.counters()["misses"] == 0


def test_bias_and_activation(random):
    a, b, bias = random(2, 5, 9), random(9, 4), random(4)
    got = shapejit.matmul(a, b, bias, act="relu")
    np.testing.assert_allclose(got, np.maximum(a @ b + bias, 0), atol=1e-5)


def test_bytes_give_exact_sums(random):
    a, b = random(3, 5, 70, dtype=np.uint8), random(70, 6, dtype=np.int8)
    got = shapejit.matmul(a, b, out_dtype="int32")
    np.testing.assert_array_equal(got, a.astype(np.int32) @ b.astype(np.int32), strict=True)


def test_out_may_be_an_input(random):
    a = random(6, 6)
    expected = a @ a
    np.testing.assert_allclose(shapejit.matmul(a, a, out=a), expected, atol=1e-5)


@pytest.mark.parametrize(
    "a, b, cause",
    [
        ((2, 3), (4, 5), "4 rows, and a has 3"),
        ((2, 1, 3), (4, 3, 5), "batch"),
        ((), (3,), "scalar"),
    ],
)
def test_shapes_that_do_not_fit(random, a, b, cause):
    with pytest.raises(ValueError, match=cause):
        shapejit.matmul(random(*a), random(*b))


def test_a_long_sum_of_one_sign_keeps_its_bound():
    x = np.random.default_rng(1).standard_normal(10**6, np.float32)
    assert shapejit.matmul(x, x) == pytest.approx(x.astype(float) @ x.astype(float), rel=1e-6)


def test_a_repeated_matrix_that_must_be_copied_is_copied_once(random):
    a, b = np.broadcast_to(random(64, 128)[:, ::2], (2000, 64, 64)), random(2000, 64, 1)
    tracemalloc.start()
    c = shapejit.matmul(a, b)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * c.nbytes
    np.testing.assert_allclose(c, a @ b, atol=1e-5)
