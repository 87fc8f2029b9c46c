import dataclasses
from collections.abc import Sequence
from typing import Any

from ._call import Call, alignment
from ._core import Kernel, View
from ._lines import DTYPES, Shape, broadcast_strides, same_strides
from ._quantization import Quantization


class Epilogue:
    """The optional operands of an arithmetic call, and the fields that announce them."""

    def __init__(
        self,
        call: Call,
        channels: int,
        bias: Any,
        act: str | None,
        quantization: Quantization | None,
        out_dtype: Any,
    ) -> None:
        self._call = call
        dtype = call.first.dtype
        self.out_dtype = dtype if out_dtype is None else _name_of(out_dtype)
        for name, given in (("dtype", dtype), ("out_dtype", self.out_dtype)):
            if given not in DTYPES or (name, given) == ("dtype", "int32"):
                raise TypeError(f"{name}: there is no arithmetic on {given}")
        if not (act is None or isinstance(act, str) and act.isalnum()):
            raise ValueError(f"act: expected a name such as 'relu', got {act!r}")
        self._act = act
        self.bias = None if bias is None else call.dense(call.input(bias, "bias", (channels,)))
        self.residual: View | None = None
        if not isinstance(quantization, Quantization | None):
            raise TypeError(f"quantization: expected a Quantization, got {quantization!r}")
        if quantization and quantization.w_scale is not None:
            scales = call.dense(call.input(quantization.w_scale, "w_scale", (channels,)))
            quantization = dataclasses.replace(quantization, w_scale=scales)
        self.quantization = quantization

    def output(self, out: Any, shape: Shape, strides: Shape, residual: Any) -> View:
        """Call.output(), with a residual that is laid out like it."""
        if residual is None:
            return self._call.output(out, shape, strides, self.out_dtype)
        addend = None if residual is out else self._call.input(residual, "residual")
        y = self._call.output(out, shape, strides, self.out_dtype)
        addend = addend or View.of(residual, "residual", y.stream)
        if addend.dtype != y.dtype:
            raise TypeError(f"residual: expected {y.dtype}, got {addend.dtype}")
        steps = broadcast_strides("residual", addend.shape, addend.strides, shape)
        self.residual = addend.restrided(shape, steps)
        if not same_strides(shape, steps, y.strides):
            self.residual = self._call.copy_with_strides(self.residual, y.strides)
        return y

    def fields(self, *views: View, steps: Sequence[int] = ()) -> dict[str, Any]:
        """`views` are the other operands that the kernel gets as plain pointers."""
        scales = self.quantization.w_scale if self.quantization else None
        optional = [view for view in (self.bias, self.residual, scales) if view is not None]
        return {
            "dtype": DTYPES[self._call.first.dtype],
            "out_dtype": DTYPES[self.out_dtype],
            "bias": self.bias is not None,
            "residual": self.residual is not None,
            "act": self._act,
            "align": alignment([*views, *optional], *steps),
        }

    def run(self, kernel: Kernel, x: View, w: Any, y: View) -> None:
        kernel(x, w, self.bias, residual=self.residual, quantization=self.quantization, out=y)


def _name_of(dtype: Any) -> str:
    """Of a string, a scalar type or a dtype of any library."""
    return str(getattr(dtype, "__name__", dtype)).removeprefix("torch.")
