"""MatMulNBits, against ONNX Runtime's own kernel."""

import numpy as np
import pytest
from provider_support import Pair, model_of, needs_provider

import shapejit

pytestmark = needs_provider

K, N = 300, 40


def layer(random, name, bits=4, block=32, has_zeros=False, dtype=np.float32):
    """A node's text after its result, and its constants."""
    blocks = -(-K // block)
    constants = {
        f"{name}_w": random(N, blocks, block * bits // 8, dtype=np.uint8),
        f"{name}_scales": random(N * blocks, dtype=dtype) / (1 << bits),
    }
    if has_zeros:
        constants[f"{name}_zeros"] = random(N, -(-blocks * bits // 8), dtype=np.uint8)
    attributes = f"K={K}, N={N}, bits={bits}, block_size={block}"
    return f"com.microsoft.MatMulNBits <{attributes}> (x, {', '.join(constants)})", constants


def model_with(nodes, constants, kind="float"):
    return model_of(
        f"net ({kind}[2, length, {K}] x) => ({kind}[2, length, {N}] y) {{ {nodes} }}", **constants
    )


@pytest.mark.parametrize(
    ("bits", "block", "has_zeros"),
    [(4, 32, False), (4, 64, True), (4, 256, True), (8, 128, True), (8, 32, False)],
)
def test_each_form(bits, block, has_zeros, random, target):
    dtype, kind = (np.float16, "float16") if target == "cuda" else (np.float32, "float")
    node, constants = layer(random, "a", bits, block, has_zeros, dtype)
    constants["bias"] = random(N, dtype=dtype)
    pair = Pair(model_with(f"p = {node}\n y = Add(p, bias)", constants, kind), target)
    assert "MatMulNBits" not in pair.report
    for length in (3, 1, 20, 0):
        pair.check(2e-3 if target == "cuda" else 1e-5, x=random(2, length, K, dtype=dtype))


def test_a_gated_layer_is_one_kernel(random, tmp_path, monkeypatch):
    (gate, of_gate), (up, of_up) = layer(random, "gate"), layer(random, "up")
    nodes = f"g = {gate}\n u = {up}\n s = Sigmoid(g)\n a = Mul(g, s)\n y = Mul(a, u)"
    monkeypatch.setenv("SHAPEJIT_RECORD", str(tmp_path / "record.txt"))
    Pair(model_with(nodes, of_gate | of_up)).check(x=random(2, 3, K))
    (line,) = [
        line for line in (tmp_path / "record.txt").read_text().splitlines() if "linear" in line
    ]
    assert "gate=silu" in line


@pytest.mark.parametrize(
    ("form", "reason"), [({"block": 16}, "blocks"), ({"bits": 2}, "neither 4 bits")]
)
def test_other_forms_are_left(form, reason, random):
    node, constants = layer(random, "a", **form)
    assert reason in shapejit.onnx.report(model_with(f"y = {node}", constants))
