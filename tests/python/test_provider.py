import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument
from provider_support import Pair, assert_same, model_of, needs_provider, quiet_options

import shapejit

pytestmark = needs_provider

# As PyTorch exports a transformer's layer before opset 17.
ENCODER = """
encoder (int64[B, L] ids, int64[B, L] seen) => (float[B, L, 32] y)
<int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64[2] heads = {2, 16},
 int64[2] inner = {1, 2}, int64[1] last = {-1}, float four = {4}, float square = {2},
 float eps = {1e-5}, float unit = {1}, float least = {-1e9}> {
    size = Shape(ids)
    length = Slice(size, one, two)
    places = Slice(positions, zero, length)
    words = Gather(table, ids)
    x = Add(words, places)
    spread = Unsqueeze(seen, inner)
    share = Cast<to = 1>(spread)
    hidden = Sub(unit, share)
    mask = Mul(hidden, least)
    projected = MatMul(x, w)
    split = Concat<axis = 0>(size, heads)
    by_head = Reshape(projected, split)
    q = Transpose<perm = [0, 2, 1, 3]>(by_head)
    k = Transpose<perm = [0, 2, 3, 1]>(by_head)
    scores = MatMul(q, k)
    scaled = Div(scores, four)
    masked = Add(scaled, mask)
    p = Softmax(masked)
    mixed = MatMul(p, q)
    by_token = Transpose<perm = [0, 2, 1, 3]>(mixed)
    whole = Shape(x)
    joined = Reshape(by_token, whole)
    mean = ReduceMean(joined, last)
    d = Sub(joined, mean)
    squares = Pow(d, square)
    variance = ReduceMean(squares, last)
    safe = Add(variance, eps)
    root = Sqrt(safe)
    y = Div(d, root)
}"""


@pytest.fixture
def encoder(random):
    return model_of(ENCODER, table=random(50, 32), positions=random(64, 32), w=random(32, 32))


def sentences(batch, length):
    ids = np.arange(batch * length).reshape(batch, length) * 7 % 50
    return {"ids": ids, "seen": (ids % 5 != 1).astype(np.int64)}


def python(code, **environment):
    command = [sys.executable, *code]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


def test_batches_and_lengths_that_change(encoder, target):
    pair = Pair(encoder, target)
    for batch, length in [
        (1, 9),
        (1, 20),
        (1, 33),
        (1, 1),
        (2, 5),
        (3, 5),
        (4, 5),
        (1, 64),
        (0, 4),
    ]:
        pair.check(**sentences(batch, length))


def test_the_report_says_what_was_left_and_why(encoder):
    lines = shapejit.onnx.report(encoder).splitlines()
    assert lines[0].endswith("nodes, in 1 region")
    assert [line.split(": ")[1] for line in lines[1:]] == [
        "it has integers that do not follow from shapes"
    ] * 2


def test_a_recording_has_fused_kernels_and_one_graph_for_all_lengths(
    encoder, tmp_path, monkeypatch
):
    monkeypatch.setenv("SHAPEJIT_RECORD", str(tmp_path / "lines"))
    session = shapejit.onnx.session(encoder)
    recorded = []
    for length in [9, 20, 33, 41]:
        session.run(None, sentences(1, length))
        recorded.append((tmp_path / "lines").read_text())
    assert "attention" in recorded[0] and "normalize" in recorded[0]
    assert "softmax" not in recorded[0]
    assert "vary=" not in recorded[0] and "vary=" in recorded[1]
    assert recorded[1] == recorded[3]


def test_a_prewarmed_cache_needs_no_compiler(encoder, target, tmp_path, monkeypatch):
    def serve(*lengths):
        session = shapejit.onnx.session(encoder, target=target)
        return [session.run(None, sentences(1, length))[0] for length in lengths]

    monkeypatch.setenv("SHAPEJIT_RECORD", str(tmp_path / "lines"))
    expected = serve(9, 20)
    monkeypatch.delenv("SHAPEJIT_RECORD")
    monkeypatch.setenv("SHAPEJIT_CACHE_DIR", str(tmp_path / "cache"))
    prewarmed = python(["-m", "shapejit", "prewarm", tmp_path / "lines", "--target", target])
    assert prewarmed.returncode == 0, prewarmed.stderr
    monkeypatch.setenv("SHAPEJIT_ON_MISS", "fail")
    assert_same(serve(9, 20, 37)[:2], expected)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_integers_are_cast_and_masks_stay_on_the_gpu(target, dtype):
    text = f"""
    cast ({dtype.__name__}[N] x) => (float[1, N] y, bool[N] z, float[1, 2] product)
    <int64[1] zero = {{0}}, float[5, 2] w = {{1, 0, 0, 0, 0, 0, 0, 0, 0, 0}}> {{
        row = Unsqueeze(x, zero)
        y = Cast<to = 1>(row)
        z = Cast<to = 9>(x)
        product = MatMul(y, w)
    }}"""
    pair = Pair(model_of(text), target)
    assert target == "cpu" or "left" not in pair.report
    pair.check(0, x=dtype([0, 1, -1, -65536, 2**24 - 1]))
    pair.check(1e-6, x=dtype([np.iinfo(dtype).min, np.iinfo(dtype).max, 2**30, -(2**30), 256]))


def test_extents_that_follow_from_the_data(random, target):
    text = """
    chosen (float[N, 8] x, float[N] score) => (float[M, 4] y, float[K, 4] z)
    <int64[1] zero = {0}, float half = {0.5}> {
        is_good = Greater(score, half)
        rows = Compress<axis = 0>(x, is_good)
        y = MatMul(rows, w)
        shares = Cast<to = 1>(is_good)
        total = ReduceSum(shares)
        count = Cast<to = 7>(total)
        first = Slice(x, zero, count)
        z = MatMul(first, w)
    }"""
    pair = Pair(model_of(text, w=random(8, 4)), target)
    for good in [3, 7, 0, 5, 12]:
        pair.check(x=random(12, 8), score=np.float32(np.arange(12) < good))


def test_extents_that_are_not_linear_in_the_length(random, target):
    text = """
    signal (float[1, 4, L] x) => (float[1, N] y, float[M] pairs) <int64[1] all = {-1}> {
        features = Conv<strides = [3]>(x, w)
        y = Flatten(features)
        turned = Transpose<perm = [0, 2, 1]>(x)
        products = MatMul(turned, x)
        pairs = Reshape(products, all)
    }"""
    pair = Pair(model_of(text, w=random(8, 4, 5)), target)
    for length in [20, 23, 24, 31, 5]:
        pair.check(x=random(1, 4, length))


def test_a_causal_mask_is_made_by_a_kernel(random, target, tmp_path, monkeypatch):
    text = """
    causal (float[B, S, 4] x) => (float[B, S, S] y)
    <int64 zero = {0}, int64 one = {1}, int64[1] last = {1}, float hidden = {-9},
     bool[S, S] sees, bool[B, S, S] mask> {
        turned = Transpose<perm = [0, 2, 1]>(x)
        scores = MatMul(x, turned)
        size = Shape(scores)
        length = Gather(size, one)
        keys = Range(zero, length, one)
        queries = Unsqueeze(keys, last)
        sees = LessOrEqual(keys, queries)
        mask = Expand(sees, size)
        y = Where(mask, scores, hidden)
    }"""
    monkeypatch.setenv("SHAPEJIT_RECORD", str(tmp_path / "lines"))
    pair = Pair(model_of(text), target)
    for length in [5, 9, 300, 1]:
        pair.check(x=random(2, length, 4))
    assert "<=" in (tmp_path / "lines").read_text()


@pytest.mark.parametrize(
    ("nodes", "shapes"),
    [
        ("s = MatMul(a, a) t = Add(s, b) p = Softmax(t) y = MatMul(p, a)", [(2, 4, 4), ()]),
        ("y = Concat<axis = 1>(b, a)", [(2, 3), (0, 0)]),
        ("n = Size(odd) f = Cast<to = 1>(n) p = MatMul(a, a) y = Div(p, f)", [(3, 3), ()]),
    ],
)
def test_unusual_operands(random, target, nodes, shapes):
    text = f"unusual (float[] a, float[] b) => (float[] y) {{ {nodes} }}"
    model = model_of(text, w=random(4, 4, 3), bias=random(4), odd=np.zeros((3, 5), np.uint16))
    options = quiet_options()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    inputs = {name: random(*shape) for name, shape in zip("ab", shapes, strict=True)}
    expected = onnxruntime.InferenceSession(model, options).run(None, inputs)
    assert_same(shapejit.onnx.session(model, options, target=target).run(None, inputs), expected)


@pytest.mark.parametrize("layer", ["ConvTranspose", "Conv<pads = [2, 2]>"])
def test_a_convolution_of_an_empty_signal_gives_its_bias(random, target, layer):
    text = f"empty (float[1, 4, L] x) => (float[1, 4, M] y) {{ y = {layer}(x, w, bias) }}"
    bias = random(4)
    session = shapejit.onnx.session(model_of(text, w=random(4, 4, 3), bias=bias), target=target)
    (y,) = session.run(None, {"x": random(1, 4, 0)})
    np.testing.assert_array_equal(y, bias[None, :, None].repeat(2, 2))


def test_a_cache_that_starts_empty_and_grows(random, target):
    text = """
    step (float[P, 8] past, float[1, 8] x) => (float[T, 8] present, float[1, T] y) {
        key = MatMul(x, w)
        present = Concat<axis = 0>(past, key)
        y = Gemm<transB = 1>(x, present)
    }"""
    pair = Pair(model_of(text, w=random(8, 8)), target)
    for length in range(6):
        pair.check(past=random(length, 8), x=random(1, 8))


def test_the_bodies_of_loops_and_branches(random, target):
    text = """
    looped (float[2, 8] x, int64 steps, bool flag) => (float[2, 8] y) {
        z = Loop(steps, "", x) <body = body (int64 i, bool go, float[2, 8] h)
                                => (bool again, float[2, 8] next) {
            again = Identity(go)
            product = MatMul(h, w)
            next = Tanh(product)
        }>
        y = If(flag) <
            then_branch = yes () => (float[2, 8] a) { a = MatMul(z, w) },
            else_branch = no () => (float[2, 8] b) { b = Neg(z) }>
    }"""
    pair = Pair(model_of(text, w=random(8, 8)), target)
    assert pair.report.count("in 1 region") >= 2 or onnxruntime.__version__ < "1.24.4"
    for flag in [True, False]:
        pair.check(x=random(2, 8), steps=np.array(3), flag=np.array(flag))


def test_external_data_and_weights_that_a_call_may_replace(random, target, tmp_path):
    text = """
    layers (float[3, 64] x, float[64, 64] second) => (float[3, 64] y) {
        hidden = MatMul(x, first)
        y = MatMul(hidden, second)
    }"""
    model = onnx.load_from_string(model_of(text, first=random(64, 64), second=random(64, 64)))
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location="weights")
    pair = Pair(tmp_path / "model.onnx", target)
    assert (tmp_path / "weights").stat().st_size > 0 and "2 of 2 nodes" in pair.report
    pair.check(x=random(3, 64))
    pair.check(x=random(3, 64), second=random(64, 64))


@pytest.mark.parametrize("threads", [1, 2])
def test_many_threads_run_one_session(encoder, target, threads):
    pair = Pair(encoder, target, threads)
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda n: pair.check(**sentences(8, 2 + n * 7 % 40)), range(300)))


def test_kernels_run_on_the_pool_of_the_session(random):
    text = "large (float[512, 512] x) => (float[512, 512] y) { y = MatMul(x, w) }"
    pair = Pair(model_of(text, w=random(512, 512)), threads=3)
    before = len(os.listdir("/proc/self/task"))
    pair.check(x=random(512, 512))
    assert len(os.listdir("/proc/self/task")) <= before


def test_a_failed_run_names_its_cause_and_the_session_goes_on(encoder):
    pair = Pair(encoder)
    with pytest.raises(InvalidArgument, match=r"Add .*\[64, 32\] does not broadcast"):
        pair.ours.run(None, sentences(1, 70))
    with pytest.raises(InvalidArgument, match="indices"):
        pair.ours.run(None, sentences(1, 9) | {"ids": np.full((1, 9), 50)})
    pair.check(**sentences(1, 9))


def test_bad_settings_are_refused(encoder, monkeypatch):
    with pytest.raises(shapejit.TargetUnavailable, match="expected one of cpu.*'tpu'"):
        shapejit.onnx.session(encoder, target="tpu")
    monkeypatch.setenv("SHAPEJIT_ON_MISS", "sometimes")
    with pytest.raises((InvalidArgument, Fail, RuntimeError), match="SHAPEJIT_ON_MISS"):
        shapejit.onnx.session(encoder, quiet_options())


def test_options_serve_several_sessions(encoder):
    options = onnxruntime.SessionOptions()
    for _ in range(2):
        assert shapejit.onnx.session(encoder, options).get_providers() == [
            "ShapejitExecutionProvider",
            "CPUExecutionProvider",
        ]


def test_a_program_in_cpp_loads_the_provider(tmp_path, monkeypatch):
    program = Path(shapejit.__file__).parents[2] / "example-onnx_session"
    if not program.exists():
        pytest.skip("the example is not built")
    text = "sums (float[N, 8] x) => (float[N, 3] y) { y = MatMul(x, w) }"
    (tmp_path / "model.onnx").write_bytes(model_of(text, w=np.full((8, 3), 2, np.float32)))
    monkeypatch.setenv("SHAPEJIT_RECORD", str(tmp_path / "lines"))
    command = [program, shapejit.onnx.library_path(), tmp_path / "model.onnx"]
    assert subprocess.check_output(command, text=True) == "the first output is 16\n"
    assert "gemm m=1 n=3 k=8" in (tmp_path / "lines").read_text()


def test_the_command_that_compares(encoder, tmp_path):
    (tmp_path / "model.onnx").write_bytes(encoder)
    command = ["-m", "shapejit.onnx", tmp_path / "model.onnx", "--bench"]
    result = python([*command, "--dim", "L=8,16", "--threads", "1"])
    assert result.stdout.count("times as fast") == 2 and "shapejit took" in result.stdout
    assert "no --dim for ['B']; each is 1" in result.stderr
    np.savez(tmp_path / "inputs.npz", **sentences(1, 70))
    refused = python([*command, "--inputs", tmp_path / "inputs.npz"])
    assert refused.returncode == 1 and "does not broadcast" in refused.stderr
    assert "Traceback" not in refused.stderr


def test_a_session_may_replace_a_constant(random):
    text = "m (float[N, 8] x) => (float[N, 8] y) { y = MatMul(x, w) }"
    options, other = quiet_options(), random(8, 8)
    options.add_initializer("w", value := onnxruntime.OrtValue.ortvalue_from_numpy(other))
    session = shapejit.onnx.session(model_of(text, w=random(8, 8)), options)
    for x in (random(3, 8), random(5, 8)):
        assert_same(session.run(None, {"x": x}), [x @ value.numpy()])


def test_integers_wrap_and_a_clip_has_finite_bounds(random):
    text = """m (float[N, 2] x) => (float[2] y, float[N, 2] clipped)
    <int64 large = {6364136223846793005}, int64 base = {1000}, float zero = {0}> {
        size = Shape(x)
        product = Mul(size, large)
        rest = Mod(product, base)
        row = Cast<to = 1>(rest)
        y = MatMul(row, w)
        z = MatMul(x, w)
        infinite = Div(z, zero)
        clipped = Clip(infinite, zero)
    }"""
    Pair(model_of(text, w=random(2, 2))).check(x=random(7, 2))


def test_a_convolution_is_left_with_the_node_that_dequantizes_its_weights(random):
    pytest.importorskip("onnxruntime", "1.32")  # 1.23 cannot run that node.
    text = """m (float[1, 2, 4, 4] x) => (float[1, 3, 4, 4] y) {
        w = DequantizeLinear<output_dtype = 1>(bytes, scale)
        y = Conv(x, w)
    }"""
    model = model_of(text, 23, bytes=np.ones((3, 2, 1, 1), np.int8), scale=np.float16(0.5))
    Pair(model).check(x=random(1, 2, 4, 4))
