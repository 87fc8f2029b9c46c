"""A small model, and the ways in which the backend's tests compile and check it."""

import torch
from torch import nn

from shapejit.torch import report


class Model(nn.Module):
    def __init__(self, function=lambda m, x: m.fc(m.norm(m.conv(x)).relu())):
        super().__init__()
        self.function = function
        self.conv, self.norm, self.fc = (
            nn.Conv2d(4, 4, 3, padding=1),
            nn.BatchNorm2d(4),
            nn.Linear(8, 8),
        )
        self.register_buffer("state", torch.zeros(8))
        self.scale = 1.5
        self.eval()

    def forward(self, *args, **kwargs):
        return self.function(self, *args, **kwargs)


def images(batch=2, height=5, device="cpu"):
    return torch.randn(batch, 4, height, 8, device=device)


def compiled(model, **options):
    return torch.compile(model, backend="shapejit", options={"fallback": "eager"}, **options)


def assert_close(got, expected, **options):
    torch.testing.assert_close(got, expected, **{"rtol": 1e-4, "atol": 1e-4} | options)


def assert_all_taken(fast, *inputs):
    made = report(fast, *inputs)
    assert made.kernels and not made.left


def through_data(model):
    model.fc.weight.data[3, 1] += 1
    model.norm.running_var.data.fill_(3)
