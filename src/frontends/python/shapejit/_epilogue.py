import dataclasses
from collections.abc import Sequence
from typing import Any

from ._call import Call, alignment
from ._core import DTYPES, Kernel, View
from ._expression import Expression
from ._lines import Shape, broadcast_strides, same_strides, word
from ._quantization import Quantization


class Epilogue:
    """The optional operands of an arithmetic call, and the fields that announce them."""

    def __init__(
        self,
        call: Call,
        channels: int,
        expression: Expression,
        bias: Any,
        act: str | None,
        quantization: Quantization | None,
        out_dtype: Any,
        math: str | None,
    ) -> None:
        self._call = call
        self._expression = expression
        dtype = call.first.dtype
        self.out_dtype = dtype if out_dtype is None else name_of_dtype(out_dtype)
        if dtype not in DTYPES or dtype in ("int32", "int64"):
            raise TypeError(
                f"dtype: there is no arithmetic on {call.dtype_name()}; convert it first"
            )
        if self.out_dtype not in DTYPES:
            raise TypeError(f"out_dtype: there is no arithmetic on {self.out_dtype}")
        self._act, self._math = word("act", act, "relu"), word("math", math, "tf32")
        self.bias = None if bias is None else call.dense(call.input(bias, "bias", (channels,)))
        self.residual: View | None = None
        if not (quantization is None or isinstance(quantization, Quantization)):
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
        """`views` are the other operands that go as plain pointers, the output last."""
        for operand in self._expression.views.values():
            steps = [*steps, operand.address * narrowness(operand, views[-1])]
        scales = self.quantization.w_scale if self.quantization else None
        optional = [view for view in (self.bias, self.residual, scales) if view is not None]
        return {
            "dtype": DTYPES[self._call.first.dtype],
            "out_dtype": DTYPES[self.out_dtype],
            "bias": self.bias is not None,
            "residual": self.residual is not None,
            "act": self._act,
            "math": self._math,
            "align": alignment([*views, *optional], *steps),
        }

    def run(self, kernel: Kernel, x: View, w: Any, y: View, operands: dict[str, View]) -> None:
        kernel(
            x,
            w,
            self.bias,
            residual=self.residual,
            quantization=self.quantization,
            operands=operands,
            out=y,
        )


def narrowness(operand: View, out: View) -> int:
    """An operand needs this many times less alignment than the output."""
    return max(out.itemsize // operand.itemsize, 1)


def name_of_dtype(dtype: Any) -> str:
    """Of a string, a scalar type or a dtype of any library."""
    return str(getattr(dtype, "__name__", dtype)).removeprefix("torch.")
