from collections.abc import Mapping
from typing import Any

from ._arrays import converted
from ._call import Call
from ._checkpoints import read_checkpoint
from ._core import Kernel, Packed, View
from ._lines import Shape, with_last_two_swapped

_GROUPS = (32, 64, 128)


def _check_range(name: str, integers: Any, bits: int) -> None:
    if 0 in integers.shape:
        return
    least, most = float(integers.min()), float(integers.max())
    if not 0 <= least <= most < 1 << bits:
        raise ValueError(
            f"{name}: expected 0 to {(1 << bits) - 1} for {bits} bits, got {least:g} to {most:g}"
        )


def _check_shape(name: str, array: Any, shape: Shape) -> None:
    given = View.of(array, name).shape
    if given != shape:
        raise ValueError(f"{name}: expected shape {shape}, with a row for each group, got {given}")


class LowBitWeights:
    """The k x n matrix (values - zeros) * scales, for shapejit.matmul and shapejit.linear.

    `values` is uint8 of shape (k, n). `scales` and `zeros` have a row for each `group` of rows,
    which is 32, 64, 128, or None for all of them. `zeros` defaults to the middle of the range. With
    a further axis in front, each is one for each expert. The first product packs the values, and
    later changes to them have no effect.
    """

    def __init__(
        self, values: Any, scales: Any, zeros: Any = None, bits: int = 4, group: int | None = 128
    ) -> None:
        view = View.of(values, "values")
        if view.dtype != "uint8":
            raise TypeError(f"values: expected uint8, with one value in each, got {view.dtype}")
        if len(view.shape) not in (2, 3) or 0 in view.shape:
            raise ValueError(f"values: expected shape (k, n) or (experts, k, n), got {view.shape}")
        if bits not in (4, 8):
            raise ValueError(f"bits: expected 4 or 8, got {bits!r}")
        *experts, k, n = view.shape
        if group not in _GROUPS and not (group is None or group >= k):
            raise ValueError(
                f"group: expected 32, 64, 128, or None for a whole column, got {group}"
            )
        self._group = int(group) if group is not None and group < k else 0
        self._bits = int(bits)
        by_group = (*experts, -(-k // (self._group or k)), n)
        _check_range("values", values, bits)
        _check_shape("scales", scales, by_group)
        if zeros is not None:
            _check_shape("zeros", zeros, by_group)
            _check_range("zeros", zeros, bits)
            if bool((zeros % 1 != 0).any()):
                raise ValueError("zeros: must be whole numbers")
        # With such a width, one packed form serves every kernel, with a gate or without.
        self._packs_once = n % 64 == 0
        self._values = values if self._packs_once else converted(values, "uint8")
        self._shape, self._strides = view.shape, View.of(self._values, "values").strides
        self._scales = converted(scales, scales.dtype)
        self._zeros = None if zeros is None else converted(zeros, "uint8")
        self._scales_by_type: dict[str, Any] = {}
        self._packs: list[Packed] = []

    @classmethod
    def from_checkpoint(
        cls, tensors: Mapping[str, Any], config: Mapping[str, Any]
    ) -> "LowBitWeights":
        """One layer of a GPTQ, AWQ or compressed-tensors checkpoint.

        `tensors` has the layer's, by the last part of their names, such as "qweight". `config` is
        the `quantization_config` of the model's config.json.
        """
        return cls(*read_checkpoint(tensors, config))

    @property
    def shape(self) -> Shape:
        return self._shape

    def _fields(self) -> dict[str, Any]:
        return {
            "bits": self._bits,
            "group": self._group,
            "zeros": self._zeros is not None,
            "w_strides": with_last_two_swapped(self._strides),
        }

    def _operands(self, call: Call) -> dict[str, View]:
        dtype = call.first.dtype
        if dtype not in self._scales_by_type:
            self._scales_by_type[dtype] = converted(self._scales, dtype)
        named = {"w_scales": self._scales_by_type[dtype], "w_zeros": self._zeros}
        return {
            name: call.dense(call.input(array, "weights"))
            for name, array in named.items()
            if array is not None
        }

    def _packed_for(self, kernel: Kernel) -> Packed:
        values = self._values
        for packed in self._packs:
            if kernel.accepts(packed):
                return packed
        view = View.of(values, "values")
        shape = with_last_two_swapped(view.shape)
        packed = kernel.pack(view.restrided(shape, self._fields()["w_strides"]))
        self._packs.append(packed)
        if self._packs_once:
            self._values = None
        return packed
