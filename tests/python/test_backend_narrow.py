"""The backend on weights of halves, fp8 and a few bits, and on experts."""

import pytest
import torch
from backend_support import compiled
from torch import nn
from torch.nn import functional
from transformers import LlamaConfig, LlamaForCausalLM

from shapejit.torch import report

pytestmark = pytest.mark.usefixtures("inference")

FP8 = torch.float8_e4m3fn


def quantized(model, bits):
    return torch.compile(
        model, backend="shapejit", options={"fallback": "eager", "weight_bits": bits}
    )


def error_of(got, expected):
    return float((got - expected).float().norm() / expected.float().norm())


def lines_of(fast, *inputs):
    return [line for _, line, *_ in report(fast, *inputs).kernels]


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate, self.up = nn.Linear(72, 96, bias=False), nn.Linear(72, 96, bias=False)
        self.down = nn.Linear(96, 72)

    def forward(self, x):
        return x + self.down(functional.silu(self.gate(x)) * self.up(x))


@pytest.mark.parametrize(("bits", "most_error"), [(8, 0.01), (4, 0.06)])
def test_a_gated_block_with_quantized_weights_is_two_kernels(bits, most_error, device):
    where = {"device": device, "dtype": torch.float16 if device == "cuda" else torch.float32}
    model, x = Gated().to(**where), 4 * torch.randn(2, 5, 72, **where)
    fast = quantized(model, bits)
    assert 0 < error_of(fast(x), model(x)) < most_error
    first, second = lines_of(fast, x)
    assert f"gate=silu bits={bits}" in first and f"bits={bits}" in second
    model.up.weight.neg_()
    for length in (5, 7, 40):
        x = 4 * torch.randn(2, length, 72, **where)
        assert error_of(fast(x), model(x)) < most_error


def test_other_widths_are_refused():
    with pytest.raises(Exception, match="weight_bits: expected 4 or 8"):
        quantized(Gated(), 3)(torch.randn(1, 72))


@pytest.mark.parametrize("bits", [None, 8])
def test_a_language_model_in_bf16(bits, device):
    config = LlamaConfig(
        vocab_size=99,
        hidden_size=64,
        intermediate_size=96,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
    )
    model = LlamaForCausalLM(config).eval().to(device, torch.bfloat16)
    tokens = torch.randint(99, (1, 9), device=device)
    fast = quantized(model, bits)
    assert error_of(fast(tokens).logits, model(tokens).logits) < 0.03
    assert not [
        row
        for row in report(fast, tokens).left
        if "mm" in row[0] and "bmm" not in row[0] or "attention" in row[0]
    ]


class Experts(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate_up = nn.Parameter(torch.randn(4, 64, 48) / 7)
        self.down = nn.Parameter(torch.randn(4, 32, 48) / 6)

    def forward(self, x, offsets):
        gate, up = torch._grouped_mm(x, self.gate_up.mT, offsets).chunk(2, -1)
        return torch._grouped_mm(functional.silu(gate) * up, self.down, offsets)


def test_experts_are_two_kernels(device):
    model, x = Experts().to(device, torch.bfloat16), torch.randn(40, 48, device=device).bfloat16()
    fast = compiled(model)
    for ends in ([8, 8, 31, 40], [0, 40, 40, 40]):
        offsets = torch.tensor(ends, dtype=torch.int32, device=device)
        assert error_of(fast(x, offsets), model(x, offsets)) < 0.02
    first, second = lines_of(fast, x, offsets)
    assert "experts=4 gate=silu" in first and "experts=4" in second


class Scaled(nn.Module):
    def __init__(self, scales):
        super().__init__()
        self.register_buffer("weight", torch.randn(256, 512).to(FP8))
        self.register_buffer("scales", torch.rand(scales[::-1]) + 0.5)

    def forward(self, x, scales):
        return torch._scaled_mm(
            x, self.weight.t(), scales.t(), self.scales.t(), out_dtype=torch.bfloat16
        ).relu()


def needs_fp8():
    if not torch.cuda.is_available() or torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("PyTorch has all of these only on a GPU of sm_90")


@pytest.mark.parametrize(("of_x", "of_w"), [((), ()), ((32, 1), (1, 256)), ((32, 4), (4, 2))])
def test_scaled_products_on_cuda(of_x, of_w):
    needs_fp8()
    model, x = Scaled(of_w).cuda(), torch.randn(32, 512, device="cuda").to(FP8)
    scales = torch.rand(of_x[::-1], device="cuda") + 0.5
    fast = compiled(model)
    assert error_of(fast(x, scales), model(x, scales)) < 0.005
    (line,) = lines_of(fast, x, scales)
    assert "dtype=e4m3" in line


def test_scaled_experts_on_cuda():
    needs_fp8()

    def product(x, w, *rest):
        return torch._scaled_grouped_mm(x, w.mT, *rest, out_dtype=torch.bfloat16)

    factors = [torch.randn(shape, device="cuda").to(FP8) for shape in [(48, 64), (3, 32, 64)]]
    scales = [torch.rand(shape, device="cuda") for shape in [(48,), (3, 32)]]
    inputs = (*factors, *scales, torch.tensor([16, 32, 48], dtype=torch.int32, device="cuda"))
    fast = compiled(product)
    assert error_of(fast(*inputs), product(*inputs)) < 0.005
    assert "experts=3" in lines_of(fast, *inputs)[0]


def test_fp8_is_left_on_the_cpu():
    model, x = Scaled(()), torch.randn(32, 512).to(FP8)
    with pytest.warns(match="took nothing"):
        torch.testing.assert_close(compiled(model)(x, torch.ones(())), model(x, torch.ones(())))
