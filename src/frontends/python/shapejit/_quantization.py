from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, kw_only=True, eq=False)
class Quantization:
    """The scales and zero points of a call with 8-bit input.

        value = act(x_scale * w_scale[k] * (sum + bias[k]) + r_scale * (residual - r_zero))
        y = saturate(round_half_even(value / y_scale) + y_zero)

    `sum` is the exact sum of (x - x_zero) * w. A float32 output is `value`, and an int32 output
    act(sum + bias[k] + residual). `w_scale` is a float32 array, on the operands' device.
    """

    x_scale: float = 1.0
    x_zero: int = 0
    w_scale: Any = None
    r_scale: float = 1.0
    r_zero: int = 0
    y_scale: float = 1.0
    y_zero: int = 0
