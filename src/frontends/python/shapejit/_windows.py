"""The sizes that a window gives as it slides, at any rank. Pads are those before, then after."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from ._lines import Shape, integers

Numbers = int | Sequence[int]


class Window(NamedTuple):
    kernel: Shape
    stride: Shape
    dilation: Shape
    pad: Shape
    output_pad: Shape | None = None  # Only a transposed layer has one.

    @staticmethod
    def of(
        kernel: Sequence[int],
        stride: Numbers = 1,
        padding: Numbers = 0,
        dilation: Numbers = 1,
        output_padding: Numbers | None = None,
    ) -> "Window":
        """From a call's arguments."""
        rank = len(kernel)
        return Window(
            tuple(kernel),
            integers("stride", stride, rank),
            integers("dilation", dilation, rank),
            integers("padding", padding, rank, 2 * rank),
            None if output_padding is None else integers("output_padding", output_padding, rank),
        )

    def output_size(self, image: Sequence[int]) -> Shape:
        for name, values, least in (
            ("stride", self.stride, 1),
            ("dilation", self.dilation, 1),
            ("padding", self.pad, 0),
            ("output_padding", self.output_pad or (0,), 0),
        ):
            if min(values) < least:
                raise ValueError(f"{name}: must be at least {least}, got {min(values)}")
        rank = len(image)
        margins = [
            self.pad[i] + self.pad[rank + i] - self.dilation[i] * (self.kernel[i] - 1) - 1
            for i in range(rank)
        ]
        axes = list(zip(image, self.stride, margins, strict=True))
        if self.output_pad is None:
            size = tuple((n + margin) // step + 1 for n, step, margin in axes)
            if not all(n >= 1 for n in size):
                taps = "x".join(map(str, self.kernel))
                raise ValueError(f"w: its {taps} window is larger than the padded image")
            return size
        size = tuple(
            (n - 1) * step - margin + more
            for (n, step, margin), more in zip(axes, self.output_pad, strict=True)
        )
        if not all(n >= 1 for n in size):
            raise ValueError(f"padding: {self.pad} takes off all of the result")
        return size

    def fields(self) -> dict[str, Shape | None]:
        return self._asdict()


# For plain numbers, as symbolic extents cannot be hashed.
output_size = functools.lru_cache(maxsize=4096)(Window.output_size)
