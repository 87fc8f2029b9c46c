import numpy as np
import pytest
import torch

import shapejit


def test_a_handle_takes_its_extent_from_the_first_array(device):
    kernel = shapejit.compile(
        "gemm m=16 n=24 k=40 tb=1 prepack=b vary=m epilogue=acc*g operands=g:row", device
    )
    w = torch.randn(24, 40, device=device)
    packed = kernel.pack(w)
    for m in (1, 16, 0, 333, 333, 40):
        x, g = torch.randn(m, 40, device=device), torch.randn(m, 1, device=device)
        y = kernel(x, packed, operands={"g": g})
        torch.testing.assert_close(y.reshape(m, 24), x @ w.T * g, atol=1e-4, rtol=0)


@pytest.mark.parametrize("vary, shape", [("batch", (5, 6, 1, 30)), ("w", (2, 6, 1, 77))])
def test_a_convolution_varies_its_batch_or_its_length(device, vary, shape):
    kernel = shapejit.compile(f"conv2d x=2x6x1x30 k=4 kernel=1x3 stride=2 vary={vary}", device)
    x, w = torch.randn(shape, device=device), torch.randn(4, 6, 1, 3, device=device)
    expected = torch.conv2d(x.double(), w.double(), stride=2).float()
    torch.testing.assert_close(kernel(x, kernel.pack(w)), expected, atol=1e-4, rtol=0)


def test_a_broadcast_operand_gives_the_extent_too(random):
    x, w = random(3, 2, 2), random(4, 3, 1, 1)
    kernel = shapejit.compile("conv2d x=5x3x2x2 k=4 kernel=1x1 x_strides=0x4x2x1 vary=batch")
    assert kernel(np.broadcast_to(x, (7, 3, 2, 2)), kernel.pack(w)).shape == (7, 4, 2, 2)
    a, b = random(9, 5), random(2, 5, 3)
    kernel = shapejit.compile("gemm m=4 n=3 k=5 batch=2 stride_a=0 vary=m")
    np.testing.assert_allclose(kernel(a, b), a @ b, atol=1e-5)


def test_arrays_that_suit_no_extent_or_different_ones_are_refused(random):
    kernel, b = shapejit.compile("gemm m=4 n=3 k=5 vary=m"), random(5, 3)
    with pytest.raises(ValueError, match="a: expected shape"):
        kernel(random(7, 6), b)
    with pytest.raises(ValueError, match="a: expected shape"):
        kernel(random(5, 6), b)
    with pytest.raises(ValueError, match="out: expected shape"):
        kernel(random(7, 5), b, out=np.empty((4, 3), np.float32))


def test_one_shot_calls_on_a_gpu_use_cached_code_and_compile_nothing():
    if not torch.cuda.is_available():
        pytest.skip("PyTorch has no GPU here")
    shapejit.compile("gemm m=128 n=96 k=64 tb=1 dtype=f16 vary=m", "cuda")
    w = torch.randn(96, 64, device="cuda").half()
    for shape in [(1, 64), (37, 64), (3, 200, 64)]:
        x = torch.randn(shape, device="cuda").half()
        torch.testing.assert_close(shapejit.matmul(x, w.T), x @ w.T, atol=2e-2, rtol=2e-3)
    assert shapejit.counters()["compiled"] == 1
