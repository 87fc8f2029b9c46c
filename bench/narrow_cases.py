"""The layers of Llama-3-8B, Qwen3-30B-A3B and DeepSeek-V3 in each format, and products of f64."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

import shapejit

# A call on one of the sets of weights.
Contender = Callable[[int], Any]

# Outputs and inputs.
LAYERS = {
    "llama_qkv": (6144, 4096),
    "llama_out": (4096, 4096),
    "llama_up": (14336, 4096),
    "llama_down": (4096, 14336),
    "qwen_qkv": (5120, 2048),
    "qwen_out": (2048, 4096),
    "deepseek_latent": (2112, 7168),
    "deepseek_queries": (24576, 1536),
    "deepseek_out": (7168, 16384),
    "deepseek_shared_down": (7168, 2048),
}
# Experts, outputs and inputs. A card holds an eighth of DeepSeek's.
EXPERTS = {
    "qwen_gate_up": (128, 1536, 2048),
    "qwen_down": (128, 2048, 768),
    "deepseek_gate_up": (32, 4096, 7168),
    "deepseek_down": (32, 7168, 2048),
}
GROUP = 128
FP8 = torch.float8_e4m3fn


class Case(NamedTuple):
    kind: str
    name: str
    sets: int
    ours: Contender
    peers: dict[str, list[Contender]]  # The best of a list counts.
    expected: Callable[[], Tensor]  # For the first set.
    tolerance: float = 1e-2


def _sets_for(weight_bytes: float, device: str = "cuda") -> int:
    return int((120e6 if device == "cuda" else 200e6) / weight_bytes) + 2


def _with_each_blas(contender: Contender) -> list[Contender]:
    def with_library(library: str) -> Contender:
        def call(index: int) -> Any:
            torch.backends.cuda.preferred_blas_library(library)
            return contender(index)

        return call

    return [*map(with_library, ("cublas", "cublaslt"))]


class _LowBits:
    """Sets of equal weights, and the n x k matrix that they stand for."""

    def __init__(
        self, n: int, k: int, bits: int, dtype: torch.dtype, device: str, group: int = GROUP
    ) -> None:
        self.sets = _sets_for(n * k * bits / 8, device)
        self.values = torch.randint(1 << bits, (k, n), dtype=torch.uint8, device=device)
        self.scales = (torch.rand(k // group, n, device=device) / (1 << bits)).to(dtype)
        self.ours = [
            shapejit.LowBitWeights(self.values, self.scales, bits=bits, group=group)
            for _ in range(self.sets)
        ]
        centred = self.values.to(dtype) - (1 << bits - 1)
        self.matrix = (centred * self.scales.repeat_interleave(group, 0)).T.contiguous()


def _low_bit_layer(name: str, n: int, k: int) -> list[Case]:
    weights = _LowBits(n, k, 4, torch.bfloat16, "cuda")
    wide = [weights.matrix.clone() for _ in range(_sets_for(2 * n * k))]
    pairs = (weights.values[::2] << 4 | weights.values[1::2]).T.contiguous()
    scales = torch.stack([weights.scales, torch.zeros_like(weights.scales)], 2)
    theirs = [(torch._convert_weight_to_int4pack(pairs, 8), scales.clone()) for _ in weights.ours]

    def case(m: int) -> Case:
        x = torch.randn(m, k, dtype=torch.bfloat16, device="cuda")
        peers = {"bf16": _with_each_blas(lambda i: functional.linear(x, wide[i % len(wide)]))}
        if m == 1:
            peers["int4pack"] = [
                lambda i: torch._weight_int4pack_mm(x, theirs[i][0], GROUP, theirs[i][1])
            ]
        kind = "m up to 16" if m <= 16 else "m = 64" if m == 64 else "m from 1,024"
        return Case(
            f"4 bits, {kind}",
            f"{name} 4 bits m={m}",
            weights.sets,
            lambda i: shapejit.matmul(x, weights.ours[i]),
            peers,
            lambda: x @ wide[0].T,
        )

    return [*map(case, (1, 8, 16, 64, 1024, 4096))]


def _fp8_layer(name: str, n: int, k: int) -> list[Case]:
    weights = [torch.randn(n, k, device="cuda").to(FP8) for _ in range(_sets_for(n * k))]

    def case(m: int, scaled: str) -> Case:
        x = torch.randn(m, k, device="cuda").to(FP8)
        groups, filters = (k // GROUP, -(-n // GROUP)) if scaled == "blocks" else (1, n)
        of_x, of_w = (
            torch.rand(groups, m, device="cuda").T,
            torch.rand(filters, groups, device="cuda"),
        )
        if scaled == "rows":
            of_x = of_x.contiguous()

        def peer(i: int) -> Tensor:
            return torch._scaled_mm(x, weights[i].T, of_x, of_w.T, out_dtype=torch.bfloat16)

        return Case(
            f"fp8 by {scaled}, m {'up to 64' if m <= 64 else 'from 256'}",
            f"{name} fp8 by {scaled} m={m}",
            len(weights),
            lambda i: shapejit.linear(x, weights[i], x_scales=of_x, w_scales=of_w),
            {"_scaled_mm": [peer]},
            lambda: peer(0),
        )

    return [case(m, scaled) for scaled in ("rows", "blocks") for m in (4, 64, 256, 4096)]


def _experts(name: str, experts: int, n: int, k: int) -> list[Case]:
    w = torch.randn(experts, n, k, dtype=torch.bfloat16, device="cuda")

    def case(m: int) -> Case:
        x = torch.randn(m, k, dtype=torch.bfloat16, device="cuda")
        # Each set is another routing. Some experts are twice as popular as others.
        choices = torch.multinomial(1 + torch.rand(8, experts, device="cuda"), m, replacement=True)
        offsets = [own.bincount(minlength=experts).cumsum(0).int() for own in choices]

        def peer(i: int) -> Tensor:
            return torch._grouped_mm(x, w.mT, offsets[i])

        return Case(
            "experts in bf16",
            f"{name} m={m}",
            len(offsets),
            lambda i: shapejit.linear(x, w, offsets=offsets[i]),
            {"_grouped_mm": [peer]},
            lambda: peer(0),
        )

    return [*map(case, (8, 256, 2048, 8192, 32768))]


def _doubles(batch: int, m: int, n: int, k: int) -> Case:
    sets = _sets_for(8 * batch * (m + n) * k)
    a, b = (
        torch.randn(sets, batch, *size, dtype=torch.float64, device="cuda").squeeze(1)
        for size in [(m, k), (k, n)]
    )
    return Case(
        f"f64, {'large' if batch == 1 else 'batches'}",
        f"f64 {batch}x{m}x{n}x{k}",
        sets,
        lambda i: shapejit.matmul(a[i], b[i]),
        {"cuBLAS": _with_each_blas(lambda i: a[i] @ b[i])},
        lambda: a[0] @ b[0],
        1e-14,
    )


def _matmul_n_bits(weights: _LowBits, group: int) -> Any:
    """A session of ONNX Runtime, whose accuracy level keeps the arithmetic in f32."""
    from onnx import helper, numpy_helper

    from network_peers import onnx_runtime_of

    k, n = weights.values.shape
    pairs = (weights.values[1::2] << 4 | weights.values[::2]).T.reshape(n, k // group, -1)
    constants = [
        numpy_helper.from_array(x.contiguous().numpy(), name)
        for name, x in [("w", pairs), ("scales", weights.scales.T)]
    ]
    node = helper.make_node(
        "MatMulNBits",
        ["x", "w", "scales"],
        ["y"],
        domain="com.microsoft",
        K=k,
        N=n,
        bits=4,
        block_size=group,
        accuracy_level=1,
    )
    x, y = (
        helper.make_tensor_value_info(name, 1, [1, size]) for name, size in [("x", k), ("y", n)]
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(
        helper.make_graph([node], "layer", [x], [y], constants), opset_imports=opsets, ir_version=10
    )
    return onnx_runtime_of(model.SerializeToString(), 1)


def _readers(sets: int, count: int) -> list[Contender]:
    """The quickest ways that we know to read so many bytes."""
    memory = torch.rand(sets, count // 4)
    dot = shapejit.compile(f"gemm m=1 n={count // 4096} k=1024 tb=1")
    return [
        lambda i: memory[i].sum(),
        lambda i: memory[i].numpy().max(),
        lambda i: shapejit.reduce(memory[i], "sum"),
        lambda i: dot(memory[0, :1024], memory[i].view(-1, 1024)),
    ]


def _cpu_low_bits(name: str, n: int, k: int, bits: int, group: int) -> Case:
    weights, x = _LowBits(n, k, bits, torch.float32, "cpu", group), torch.randn(1, k)
    peers = {"reading them": _readers(weights.sets, n * k * bits // 8)}
    if bits == 4:
        sessions = [_matmul_n_bits(weights, group) for _ in weights.ours]
        peers["MatMulNBits"] = [lambda i: sessions[i](x)]
    return Case(
        f"CPU, {bits} bits in groups of {group}",
        f"{name} {bits} bits, group {group}",
        weights.sets,
        lambda i: shapejit.matmul(x, weights.ours[i]),
        peers,
        lambda: x @ weights.matrix.T,
        1e-5,
    )


def _cpu_halves(name: str, n: int, k: int, is_packed: bool) -> Case:
    sets, x = _sets_for(2 * n * k, "cpu"), torch.randn(1, k)
    matrix = torch.randn(n, k).bfloat16()
    kernel = shapejit.compile(f"linear m=1 n={n} k={k} w_dtype=bf16 prepack={is_packed:d}")
    weights = [kernel.pack(matrix) if is_packed else matrix.clone() for _ in range(sets)]
    kind = "bf16, packed" if is_packed else "bf16, in place"
    return Case(
        f"CPU, {kind}",
        f"{name} {kind}",
        sets,
        lambda i: kernel(x, weights[i]),
        {"reading them": _readers(sets, 2 * n * k)},
        lambda: x @ matrix.float().T,
        1e-5,
    )


def _cpu() -> Iterator[list[Case]]:
    for name, (n, k) in LAYERS.items():
        for is_packed in (True, False):
            yield [_cpu_halves(name, n, k, is_packed)]
        for bits, group in [(8, 128), (4, 128), (4, 32)]:
            yield [_cpu_low_bits(name, n, k, bits, group)]


_SMALL = [
    (200_000, 4, 4, 4),
    (50_000, 8, 8, 8),
    (30_000, 9, 9, 9),
    (4000, 12, 144, 12),
    (20_000, 16, 16, 16),
    (5000, 20, 9, 35),
    (5000, 32, 32, 32),
    (1000, 56, 56, 56),
]
_LARGE = [(1, 1000, 1000, 1000), (1, 2048, 2048, 2048), (1, 4096, 4096, 4096), (1, 8000, 3000, 500)]

# Each gives a few cases at a time, which fit in memory together.
LISTS: dict[str, Callable[[], Iterator[list[Case]]]] = {
    "low_bits": lambda: (_low_bit_layer(name, *size) for name, size in LAYERS.items()),
    "fp8": lambda: (_fp8_layer(name, *size) for name, size in LAYERS.items()),
    "experts": lambda: (_experts(name, *size) for name, size in EXPERTS.items()),
    "f64": lambda: ([_doubles(*size) for size in sizes] for sizes in (_SMALL, _LARGE)),
    "cpu": _cpu,
}
