"""Quantized layers as GPTQ, AWQ and compressed-tensors save them."""

import numpy as np
import pytest
import torch

import shapejit

K, N = 256, 24


def matrix_of(tensors, config):
    weights = shapejit.LowBitWeights.from_checkpoint(tensors, config)
    identity = np.eye(weights.shape[0], dtype=np.float32)
    is_numpy = isinstance(next(iter(tensors.values())), np.ndarray)
    return np.asarray(
        shapejit.matmul(identity if is_numpy else torch.from_numpy(identity), weights)
    )


def packed_columns(values, bits, order=None):
    count = 32 // bits
    words = np.zeros((len(values), values.shape[1] // count), np.uint32)
    for place, column in enumerate(order or range(count)):
        words |= values[:, column::count].astype(np.uint32) % (1 << bits) << bits * place
    return words.view(np.int32)


def drawn_layer(random, bits, group):
    values, zeros = (random(rows, N, dtype=np.uint8) >> 8 - bits for rows in (K, K // group))
    scales = random(K // group, N, dtype=np.float16)
    return (
        values,
        zeros,
        scales,
        (values - zeros.repeat(group, 0).astype(float)) * scales.repeat(group, 0),
    )


@pytest.mark.parametrize(
    ("bits", "group", "version"), [(4, 128, "gptq"), (8, 32, "gptq_v2"), (4, -1, "gptq")]
)
def test_gptq(bits, group, version, random):
    size = K if group < 0 else group
    values, zeros, scales, expected = drawn_layer(random, bits, size)
    tensors = {
        "qweight": packed_columns(values.T, bits).T,
        "qzeros": packed_columns(zeros - (version == "gptq"), bits),
        "scales": scales,
        "g_idx": np.arange(K, dtype=np.int32) // size,
    }
    config = {
        "quant_method": "GPTQ",
        "bits": bits,
        "group_size": group,
        "checkpoint_format": version,
    }
    np.testing.assert_array_equal(matrix_of(tensors, config), expected)


def test_awq(random):
    values, zeros, scales, expected = drawn_layer(random, 4, 64)
    order = [0, 2, 4, 6, 1, 3, 5, 7]
    tensors = {
        "qweight": packed_columns(values, 4, order),
        "qzeros": packed_columns(zeros, 4, order),
        "scales": scales,
    }
    config = {
        "quant_method": "awq",
        "bits": 4,
        "group_size": 64,
        "version": "GEMM",
        "zero_point": True,
    }
    np.testing.assert_array_equal(
        matrix_of({name: torch.from_numpy(x) for name, x in tensors.items()}, config), expected
    )


@pytest.mark.parametrize(
    ("bits", "group", "is_symmetric"),
    [(4, 128, True), (4, 32, False), (8, None, True), (8, 64, False)],
)
def test_compressed_tensors_against_its_package(bits, group, is_symmetric):
    from compressed_tensors.compressors import PackedQuantizationCompressor as Compressor
    from compressed_tensors.quantization import QuantizationArgs, QuantizationScheme

    torch.manual_seed(1)
    arguments = QuantizationArgs(
        num_bits=bits,
        symmetric=is_symmetric,
        group_size=group,
        strategy="group" if group else "channel",
    )
    scheme = QuantizationScheme(targets=["Linear"], weights=arguments)
    by_group = (N + 1, K // (group or K))
    layer = {
        "weight": torch.randn(N + 1, K),
        "weight_scale": (torch.rand(by_group) + 3) / (1 << bits),
    }
    if not is_symmetric:
        layer["weight_zero_point"] = torch.randint(-8, 8, by_group, dtype=torch.int8)
    saved = Compressor.compress(layer, scheme)
    config = {
        "quant_method": "compressed-tensors",
        "format": "pack-quantized",
        "config_groups": {"group_0": scheme.model_dump(mode="json")},
    }
    np.testing.assert_array_equal(
        matrix_of(saved, config), Compressor.decompress(saved, scheme)["weight"].T
    )


def compressed(scheme):
    return {
        "quant_method": "compressed-tensors",
        "format": "pack-quantized",
        "config_groups": {"0": scheme},
    }


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"quant_method": "bitsandbytes"}, "quant_method: 'bitsandbytes'"),
        ({"quant_method": "gptq", "bits": 3}, "bits: 3"),
        ({"quant_method": "gptq", "bits": 4, "group_size": 16}, "group_size: 16"),
        ({"quant_method": "gptq", "bits": 4, "checkpoint_format": "marlin"}, "'marlin'"),
        ({"quant_method": "gptq", "bits": 4, "group_size": 32}, "desc_act"),
        ({"quant_method": "gptq", "bits": 4}, "qweight is missing"),
        ({"quant_method": "awq", "bits": 4, "version": "gemv"}, "version: 'gemv'"),
        (compressed({"format": "nvfp4-pack-quantized"}), "format: 'nvfp4"),
        (compressed({"input_activations": {"num_bits": 8}}), "input_activations"),
        (compressed({"weights": {"num_bits": 4, "strategy": "block"}}), "strategy: 'block'"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(config, words):
    with pytest.raises(ValueError, match=words):
        shapejit.LowBitWeights.from_checkpoint({"g_idx": np.arange(64) % 2}, config)


def test_a_declared_order_of_activations_is_refused_without_its_tensor():
    config = {"quant_method": "gptq", "bits": 4, "group_size": 32, "desc_act": True}
    with pytest.raises(ValueError, match="desc_act"):
        shapejit.LowBitWeights.from_checkpoint({}, config)
