"""Models as ONNX Runtime's own quantizer writes them."""

import numpy as np
import pytest
from onnxruntime import quantization
from onnxruntime.quantization import QuantType
from provider_support import Pair, model_of, needs_provider

pytestmark = needs_provider

NETWORK = """
network (float[N, 8, 9, 10] x) => (float[N, 12] y) {
    first = Conv<pads = [1, 1, 1, 1]>(x, filters, bias)
    active = Relu(first)
    light = Conv<group = 16, pads = [1, 1, 1, 1]>(active, depthwise)
    both = Add(light, first)
    pooled = MaxPool<kernel_shape = [3, 3], strides = [3, 3]>(both)
    flat = Flatten(pooled)
    hidden = MatMul(flat, w)
    y = Gemm<transB = 1>(hidden, last, shift)
}"""


@pytest.fixture
def files(random, tmp_path, monkeypatch):
    shapes = {"filters": (16, 8, 3, 3), "bias": (16,), "depthwise": (16, 1, 3, 3)}
    shapes |= {"w": (144, 40), "last": (12, 40), "shift": (12,)}
    model = model_of(NETWORK, **{name: random(*shape) for name, shape in shapes.items()})
    (tmp_path / "float.onnx").write_bytes(model)
    monkeypatch.setenv("SHAPEJIT_RECORD", str(tmp_path / "lines"))
    return tmp_path / "float.onnx", tmp_path / "int8.onnx", tmp_path / "lines"


def operations_in_8_bits(lines):
    rows = [line.split() for line in lines.read_text().splitlines()]
    return {row[0] for row in rows if "dtype=u8" in row or "dtype=s8" in row}


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("activations", [QuantType.QUInt8, QuantType.QInt8])
def test_static_quantization(files, random, target, per_channel, activations):
    class Samples(quantization.CalibrationDataReader):
        left = [{"x": random(4, 8, 9, 10) + 0.3}]

        def get_next(self):
            return self.left.pop() if self.left else None

    given, quantized, lines = files
    quantization.quantize_static(
        given, quantized, Samples(), per_channel=per_channel, activation_type=activations
    )
    pair = Pair(quantized, target)
    assert "left" not in pair.report
    for batch in [2, 3, 5]:
        inputs = {"x": random(batch, 8, 9, 10) + 0.3}
        (ours,), (theirs,) = pair.ours.run(None, inputs), pair.theirs.run(None, inputs)
        # A sum that is rounded in another order may land on the next step.
        assert np.abs(ours - theirs).max() <= np.ptp(theirs) / 100
        assert np.mean(ours == theirs) > 0.7
    assert {"conv2d", "gemm"} <= operations_in_8_bits(lines)


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("weights", [QuantType.QUInt8, QuantType.QInt8])
def test_dynamic_quantization(files, random, target, per_channel, weights):
    given, quantized, lines = files
    # With 7 bits, ONNX Runtime's kernels for AVX2 do not saturate.
    quantization.quantize_dynamic(
        given, quantized, ["MatMul"], per_channel, reduce_range=True, weight_type=weights
    )
    pair = Pair(quantized, target)
    assert "left" not in pair.report
    for batch in [2, 3, 5]:
        pair.check(2e-3, x=random(batch, 8, 9, 10))
    assert "gemm" in operations_in_8_bits(lines)


@pytest.mark.parametrize("zero", [0, 3, 128])
def test_ties_round_to_even_before_the_zero_point(target, zero):
    text = "ties (float[N] x) => (uint8[N] y) { y = QuantizeLinear(x, scale, zero) }"
    pair = Pair(model_of(text, scale=np.float32(0.75), zero=np.uint8(zero)), target)
    pair.check(0, x=np.float32([*np.arange(-105, 210, 0.375), np.inf, -np.inf, 1e30]))
