import subprocess
import sys
from pathlib import Path

import pytest

from shapejit._core import normalized_line

DRAW = Path(__file__).parents[2] / "bench/draw.py"


@pytest.mark.parametrize(
    "kind", ["gemm", "gemv", "small", "linear", "conv2d", "layer", "transpose"]
)
def test_drawn_problems_are_valid_and_follow_their_seed(kind):
    def rows(seed):
        command = [sys.executable, DRAW, kind, "--rows", "300", "--seed", seed]
        return subprocess.check_output(command, text=True).splitlines()

    first = rows("1")
    assert len({normalized_line(row) for row in first}) > 270
    assert first == rows("1") != rows("2")
