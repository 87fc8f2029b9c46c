"""Rounds a layer's weights to 4 or 8 bits, with no calibration."""

from typing import Literal, NamedTuple

import torch
from torch import Tensor

# Short groups with zero points lose least at 4 bits. 8 bits need neither.
GROUPS = {4: 32, 8: 0}


class Part(NamedTuple):
    """One of the operands of a low-bit `linear` statement."""

    field: Literal["w", "w_scales", "w_zeros"]
    bits: int

    def shape_for(self, k: int, n: int) -> tuple[int, int]:
        return (n, k) if self.field == "w" else (-(-k // (GROUPS[self.bits] or k)), n)

    def of(self, weights: Tensor) -> Tensor:
        """Of a k x n matrix."""
        k, n = weights.shape
        group, top = GROUPS[self.bits] or k, (1 << self.bits) - 1
        groups = torch.nn.functional.pad(weights.t().float(), (0, -k % group)).reshape(n, -1, group)
        least, most = groups.amin(2, True).clamp(max=0), groups.amax(2, True).clamp(min=0)
        exact = (most - least) / top if self.bits == 4 else torch.maximum(most, -least) / (top // 2)
        # The values are rounded for the scale that the kernel will have.
        scales = exact.clamp(
            min=torch.finfo(weights.dtype).tiny * torch.finfo(weights.dtype).eps
        ).to(weights.dtype)
        if self.field == "w_scales":
            return scales.squeeze(2).t()
        zeros = (-least / scales).round().clamp(0, top) if self.bits == 4 else torch.tensor(128)
        if self.field == "w_zeros":
            return zeros.squeeze(2).t().to(torch.uint8)
        return ((groups / scales).round() + zeros).clamp(0, top).to(torch.uint8).flatten(1)[:, :k]


def parts_of(bits: int) -> list[Part]:
    return [
        Part("w", bits),
        Part("w_scales", bits),
        *([Part("w_zeros", bits)] if bits == 4 else []),
    ]
