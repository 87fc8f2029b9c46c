import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import shapejit


def test_pack_and_call(random):
    x, w, bias = random(1, 4, 6, 6), random(5, 4, 3, 3), random(5)
    kernel = shapejit.compile("conv2d x=1x4x6x6 k=5 kernel=3x3 bias=1 stride=1")
    assert (kernel.problem, kernel.is_generic) == ("conv2d x=1x4x6x6 k=5 kernel=3x3 bias=1", False)
    packed, out = kernel.pack(w), np.empty((1, 5, 4, 4), np.float32)
    assert kernel.accepts(packed) and packed.nbytes >= w.nbytes
    assert kernel(x, packed, bias, out=out) is out
    np.testing.assert_allclose(out, shapejit.conv2d(x, w, bias), atol=1e-5)
    np.testing.assert_array_equal(kernel(x, packed, bias), out)
    with pytest.raises(ValueError, match="w: must be packed"):
        kernel(x, w, bias)
    with pytest.raises(ValueError, match="bias: the operand is missing"):
        kernel(x, packed)


def test_nhwc_takes_either_order_of_axes_but_not_nchw_data(random):
    stored, w = random(2, 5, 6, 3), random(4, 3, 1, 1)
    kernel = shapejit.compile("conv2d x=2x3x5x6 k=4 kernel=1x1 layout=nhwc")
    expected, packed = stored @ w[:, :, 0, 0].T, kernel.pack(w)
    np.testing.assert_allclose(kernel(stored, packed), expected, atol=1e-5)
    logical = stored.transpose(0, 3, 1, 2)
    np.testing.assert_allclose(kernel(logical, packed), expected.transpose(0, 3, 1, 2), atol=1e-5)
    with pytest.raises(ValueError, match=r"x: expected shape \(2, 3, 5, 6\) with strides \(90, 1,"):
        kernel(logical.copy(), packed)


@pytest.mark.parametrize("c, k", [(4, 1), (1, 8), (5, 5)])
def test_nhwc_images_leave_as_they_came_whatever_their_extents(random, c, k):
    x, w = random(2, 5, 5, c), random(k, c, 1, 1)
    kernel = shapejit.compile(f"conv2d x=2x{c}x5x5 k={k} kernel=1x1 layout=nhwc")
    y = kernel(x, kernel.pack(w))
    np.testing.assert_allclose(y, x @ w[:, :, 0, 0].T, atol=1e-5, strict=True)


def test_views_with_gaps_may_interleave_but_not_meet(random):
    rows = random(8, 20)
    kernel = shapejit.compile("transpose shape=8x8 x_strides=20x1 y_strides=20x1")
    for start in range(13):
        out = rows[:, start : start + 8]
        if start < 10:
            with pytest.raises(ValueError, match="overlaps"):
                kernel(rows[:, 2:10], out=out)
        else:
            np.testing.assert_array_equal(kernel(rows[:, 2:10], out=out), rows[:, 2:10].T)


def test_gemm_with_packed_and_transposed_operands(random):
    a, b, c = random(3, 7), random(5, 7), random(3, 5)
    for prepack in ("none", "a", "b", "ab"):
        kernel = shapejit.compile(f"gemm m=3 n=5 k=7 tb=1 beta=2 prepack={prepack}")
        left = kernel.pack_a(a) if "a" in prepack else a
        right = kernel.pack(b.T) if "b" in prepack else b
        np.testing.assert_allclose(kernel(left, right, out=c.copy()), a @ b.T + 2 * c, atol=1e-5)
    with pytest.raises(TypeError, match="out: .* needs it"):
        kernel(left, right)


def test_a_transpose_keeps_the_axes_that_its_line_has(random):
    x = random(2, 3, 4, 5, dtype=np.int32)
    y = shapejit.compile("transpose shape=2x3x4x5 perm=0,2,3,1")(x)
    np.testing.assert_array_equal(y, x.transpose(0, 2, 3, 1), strict=True)
    blocked = shapejit.compile("transpose shape=2x3x4x5 from=nchw to=nchw4")(x)
    np.testing.assert_array_equal(blocked, np.pad(y, [(0, 0)] * 3 + [(0, 1)])[:, None])


def test_operands_that_would_be_read_or_written_wrongly_are_refused(random):
    kernel = shapejit.compile("gemm m=4 n=4 k=4")
    memory, b = random(24), random(4, 4)
    a = memory[:16].reshape(4, 4)
    for arguments, out, error, cause in [
        ((a[:3], b), None, ValueError, "a: expected shape"),
        ((np.broadcast_to(a, (3, 4, 4)), b), None, ValueError, "a: expected shape"),
        ((a[:0], b), None, ValueError, "a: expected shape"),
        ((a, np.broadcast_to(b[0], (4, 4))), None, ValueError, "b: expected shape"),
        ((a, b.astype(np.int32)), None, TypeError, "b: expected float32, got int32"),
        ((a, b, b[0]), None, TypeError, "bias: .* takes none"),
        ((a, b), memory[8:].reshape(4, 4), ValueError, "out: overlaps"),
        ((a, b), np.frombuffer(bytes(64), np.float32).reshape(4, 4), ValueError, "read-only"),
    ]:
        with pytest.raises(error, match=cause):
            kernel(*arguments, out=out)


def test_a_handle_that_was_promised_alignment_refuses_a_shifted_view(random):
    aligned = shapejit.transpose(random(65))
    kernel = shapejit.compile("transpose shape=8x8 align=16")
    kernel(aligned[:64].reshape(8, 8))
    with pytest.raises(ValueError, match="not aligned to 16 bytes"):
        kernel(aligned[1:].reshape(8, 8))


def test_errors_are_typed(cache):
    with pytest.raises(shapejit.InvalidProblem) as invalid:
        shapejit.compile("gemm m=1 n=-1 k=1")
    assert invalid.value.field == "n"
    with pytest.raises(shapejit.UnsupportedProblem):
        shapejit.compile("gemm m=1 n=1 k=1 dtype=f16 prepack=a")
    with pytest.raises(shapejit.InvalidArgument):
        shapejit.compile("gemm m=1 n=1 k=1", "tpu")
    shapejit.configure(cache_dir=cache, on_miss="fail")
    with pytest.raises(shapejit.CacheMiss) as miss:
        shapejit.compile("transpose shape=8x9")
    assert pickle.loads(pickle.dumps(miss.value)).line == "transpose shape=8x9 perm=1,0"


def test_a_tuning_serves_a_later_runtime(cache):
    plan = shapejit.tune("gemm m=30 n=70 k=90", seconds=0.2).plan
    shapejit.configure(cache_dir="", cache_path=[cache])
    kernel = shapejit.compile("gemm m=30 n=70 k=90")
    assert (kernel.is_tuned, kernel.plan) == (True, plan)


def test_threads_share_a_kernel(random):
    kernel = shapejit.compile("conv2d x=1x16x30x30 k=16 kernel=3x3")
    packed, inputs = kernel.pack(random(16, 16, 3, 3)), [random(1, 16, 30, 30) for _ in range(64)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda x: kernel(x, packed), inputs))
    np.testing.assert_array_equal(results, [kernel(x, packed) for x in inputs])


@pytest.mark.parametrize("work", ["compile", "call"])
def test_the_gil_is_released(random, work):
    """With no switching on a timer, this thread runs only when the other lets go."""
    kernel, a = shapejit.compile("gemm m=300 n=300 k=300"), random(300, 300)
    out, seen, rounds = np.empty_like(a), [], []

    def busy():
        while not seen and len(rounds) < 200:
            rounds.append(1)
            if work == "call":
                kernel(a, a, out=out)
            else:
                shapejit.compile(f"transpose shape={len(rounds) + 8}x9")

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e3)
    thread = threading.Thread(target=busy)
    thread.start()
    seen.append(len(rounds))
    sys.setswitchinterval(interval)
    thread.join()
    assert seen[0] < 200


def test_either_operand_is_packed_again_in_place(random):
    kernel = shapejit.compile("gemm m=3 n=4 k=5 prepack=ab")
    a, b = random(3, 5), random(5, 4)
    packed_a, packed_b = kernel.pack_a(random(3, 5)), kernel.pack(random(5, 4))
    kernel.repack(packed_a, a)
    kernel.repack(packed_b, b)
    c = kernel(packed_a, packed_b, out=np.empty((3, 4), "f"))
    np.testing.assert_allclose(c, a @ b, atol=1e-6)
    with pytest.raises(ValueError, match="a: expected shape"):
        kernel.repack(packed_a, b)
    with pytest.raises(shapejit.InvalidArgument, match="packed: was not packed for this kernel"):
        shapejit.compile("gemm m=3 n=5 k=3 prepack=b").repack(packed_b, a)


@pytest.mark.parametrize("threads", [10**9, 10**30, 0])
def test_an_impossible_count_of_threads_is_refused(threads):
    with pytest.raises(ValueError, match="threads: "):
        shapejit.configure(threads=threads)
