"""A U-Net for images, with group norm, as in segmentation."""

import itertools
from typing import Any

import torch
from torch import Tensor, nn


def _block(inputs: int, outputs: int) -> nn.Module:
    layers: list[nn.Module] = []
    for channels in (inputs, outputs):
        layers += [nn.Conv2d(channels, outputs, 3, padding=1), nn.GroupNorm(8, outputs), nn.SiLU()]
    return nn.Sequential(*layers)


class UNet(nn.Module):
    def __init__(self, widths: tuple[int, ...] = (32, 64, 128, 256, 512)) -> None:
        super().__init__()
        self.down = nn.ModuleList(_block(*pair) for pair in itertools.pairwise((3, *widths)))
        narrowing = list(itertools.pairwise(reversed(widths)))
        self.enlarge = nn.ModuleList(nn.ConvTranspose2d(*pair, 2, stride=2) for pair in narrowing)
        self.up = nn.ModuleList(_block(*pair) for pair in narrowing)
        self.classify = nn.Conv2d(widths[0], 8, 1)

    def forward(self, x: Tensor) -> Any:
        levels: list[Tensor] = []
        for block in self.down:
            levels.append(block(nn.functional.max_pool2d(levels[-1], 2) if levels else x))
        x = levels.pop()
        for enlarge, block in zip(self.enlarge, self.up, strict=True):
            x = block(torch.cat([levels.pop(), enlarge(x)], 1))
        return self.classify(x)
