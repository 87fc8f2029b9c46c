"""The layouts in which quantizers save a layer.

All of them put integers into int32, the first in the lowest bits.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from ._arrays import converted, stacked
from ._errors import UnsupportedProblem

Named = Mapping[str, Any]

# Where AWQ puts each of 8 neighbouring columns.
_PLACES_IN_AWQ = (0, 4, 1, 5, 2, 6, 3, 7)


class Layer(NamedTuple):
    """The arguments of LowBitWeights."""

    values: Any
    scales: Any
    zeros: Any
    bits: int
    group: int | None


def _setting(config: Named, name: str, supported: Sequence[Any], default: Any = None) -> Any:
    value = config.get(name, default)
    value = value.lower() if isinstance(value, str) else value
    if value not in supported:
        choices = " or ".join(map(repr, supported))
        raise UnsupportedProblem(f"{name}: {value!r} is not supported; expected {choices}")
    return value


def _tensor(tensors: Named, name: str) -> Any:
    if name not in tensors:
        raise ValueError(f"tensors: {name} is missing; got {', '.join(tensors) or 'none'}")
    return tensors[name]


def _unpacked(
    tensors: Named, name: str, axis: int, bits: int, places: Sequence[int] = (), plus: int = 0
) -> Any:
    words = _tensor(tensors, name)
    if len(words.shape) != 2 or not str(words.dtype).endswith("int32"):
        raise TypeError(
            f"{name}: expected a matrix of int32, got {tuple(words.shape)} of {words.dtype}"
        )
    parts = [
        converted(((words >> place * bits) + plus) & ((1 << bits) - 1), "uint8")
        for place in places or range(32 // bits)
    ]
    rows, columns = words.shape
    return stacked(parts, axis + 1).reshape((-1, columns) if axis == 0 else (rows, -1))


def _group_in(config: Named) -> int | None:
    group = _setting(config, "group_size", (32, 64, 128, -1, None))
    return group if group != -1 else None


def _check_order(tensors: Named, name: str, group: int | None, is_declared: bool) -> None:
    """The order itself decides, if it is among the tensors."""
    listed = tensors[name].tolist() if name in tensors else []
    if group and (
        any(own != row // group for row, own in enumerate(listed)) if listed else is_declared
    ):
        raise UnsupportedProblem(
            f"{name}: groups in the order of activations (act-order, desc_act) are not supported"
        )


def _gptq(tensors: Named, config: Named) -> Layer:
    bits, group = _setting(config, "bits", (4, 8)), _group_in(config)
    version = _setting(
        config, "checkpoint_format", ("gptq", "gptq_v2"), config.get("format", "gptq")
    )
    _setting(config, "is_marlin_format", (False,), False)
    _check_order(
        tensors, "g_idx", group, bool(config.get("desc_act") and not config.get("static_groups"))
    )
    values = _unpacked(tensors, "qweight", 0, bits)
    # The first version stores each zero point less 1.
    zeros = _unpacked(tensors, "qzeros", 1, bits, plus=int(version == "gptq"))
    return Layer(values, _tensor(tensors, "scales"), zeros[:, : values.shape[1]], bits, group)


def _awq(tensors: Named, config: Named) -> Layer:
    bits = _setting(config, "bits", (4,))
    _setting(config, "version", ("gemm",), config.get("format", "gemm"))
    _setting(config, "zero_point", (True,), True)
    values, zeros = (
        _unpacked(tensors, name, 1, bits, _PLACES_IN_AWQ) for name in ("qweight", "qzeros")
    )
    return Layer(values, _tensor(tensors, "scales"), zeros, bits, _group_in(config))


def _compressed_tensors(tensors: Named, config: Named) -> Layer:
    schemes = list(config.get("config_groups", {}).values())
    if len(schemes) != 1:
        raise UnsupportedProblem(f"config_groups: expected only this layer's, got {len(schemes)}")
    scheme = {"format": config.get("format")} | {
        name: value for name, value in schemes[0].items() if value is not None
    }
    _setting(scheme, "format", ("pack-quantized",))
    for name in ("input_activations", "output_activations"):
        _setting(scheme, name, (None,))
    for name in ("transform_config", "sparsity_config"):
        _setting(config, name, (None, {}))
    weights = scheme.get("weights", {})
    _setting(weights, "type", ("int",), "int")
    bits = _setting(weights, "num_bits", (4, 8))
    is_grouped = _setting(weights, "strategy", ("group", "channel")) == "group"
    group = _group_in(weights) if is_grouped else None
    _check_order(
        tensors, "weight_g_idx", group, weights.get("actorder") in ("group", "dynamic", True)
    )
    n, k = _tensor(tensors, "weight_shape").tolist()
    # Its signed values and zero points are stored plus the middle of the range.
    values = _unpacked(tensors, "weight_packed", 1, bits)[:, :k]
    is_symmetric = weights.get("symmetric", True)
    zeros = None if is_symmetric else _unpacked(tensors, "weight_zero_point", 0, bits)[:n].T
    return Layer(values.T, _tensor(tensors, "weight_scale").T, zeros, bits, group)


_READERS: dict[str, Callable[[Named, Named], Layer]] = {
    "gptq": _gptq,
    "awq": _awq,
    "compressed-tensors": _compressed_tensors,
}


def read_checkpoint(tensors: Named, config: Named) -> Layer:
    return _READERS[_setting(config, "quant_method", tuple(_READERS))](tensors, config)
