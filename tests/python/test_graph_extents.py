"""A graph with a run-time extent against graphs that have each of its values written out."""

import re

import pytest
import torch

import shapejit

TYPICAL = 13


def written_out(text, extent):
    def value(match):
        return str(int(match[1] or 1) * extent + int(match[2] or 0))

    return re.sub(r"(?:(\d+)\*)?\?([+-]\d+)?", value, text)


def compiled(text, constants):
    graph = shapejit.Graph(text)
    for name, values in constants.items():
        graph.constant(name, values)
    return graph.compile()


def count_agreeing(text, constants, extents):
    """Both must refuse an extent, or give the same results. Returns how many they took."""
    varying = compiled(f"vary {TYPICAL}\n{text}", constants)
    taken = 0
    for extent in extents:
        exact = written_out(text, extent)
        shapes = re.findall(r"= input shape=(\S*)", exact)
        inputs = [torch.randn([*map(int, shape.split("x"))]) for shape in shapes]
        try:
            expected = compiled(exact, constants)(*inputs)
        except shapejit.InvalidProblem:
            with pytest.raises(shapejit.InvalidArgument, match="does not suit"):
                varying(*inputs)
            continue
        got = varying(*inputs)
        torch.testing.assert_close(got, expected, rtol=1e-4, atol=1e-4)
        taken += 1
    return taken


@pytest.mark.parametrize(
    ("statements", "taken"),
    [
        ("y = slice x=x axis=1 step=16", 69),
        ("y = slice x=x axis=1 start=?-20", 69 - 9),
        ("y = slice x=x axis=1 stop=?-20 step=16", 58),
        ("y = slice x=x axis=1 start=10 stop=?", 59),
        ("y = reshape x=x shape=-1x26", 5),
        ("p = slice x=table axis=1 stop=?\ny = elementwise epilogue=x+p", 40),
        ("p = permute x=x perm=1,0\nr = reshape x=p shape=8x?\ny = concat x=r,x axis=1", 69),
        ("p = permute x=x perm=1,0\ns = matmul a=p b=x\ny = normalize x=s kind=softmax", 69),
        ("s = reshape x=x shape=8x?x1\nt = expand x=s shape=8x?x?\ny = reshape x=t shape=-1", 69),
        ("s = reshape x=x shape=1x8x1x?\ny = pool2d x=s kernel=1x2 stride=1x20", 68),
    ],
)
def test_every_extent_gives_what_its_exact_graph_does(statements, taken):
    text = f"x = input shape=8x?\ntable = constant shape=8x40\n{statements}\noutput y"
    assert count_agreeing(text, {"table": torch.randn(8, 40)}, range(1, 70)) == taken
