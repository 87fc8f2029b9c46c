"""Times Graph.compile for the CPU, on graphs of 2,000 and 20,000 nodes."""

import re
import time
from collections.abc import Iterator

import numpy as np

import shapejit


def residual_blocks(nodes: int) -> Iterator[str]:
    yield "y0 = input shape=1x8x4x4"
    for i in range(1, blocks := nodes // 5):
        yield f"w{i} = constant shape=8x8x3x3\ns{i} = constant shape=8"
        yield f"c{i} = conv2d x=y{i - 1} w=w{i} pad=1"
        yield f"b{i} = batch_norm x=c{i} mean=s{i} variance=s{i}"
        yield f"y{i} = elementwise epilogue=relu(b{i}+y{i - 1})"
    yield f"output y{blocks - 1}"


def long_skips(nodes: int) -> Iterator[str]:
    """As in a U-Net, half of all values are alive at once."""
    yield "down0 = input shape=4x8"
    for i in range(1, levels := nodes // 2):
        yield f"down{i} = normalize x=down{i - 1}"
    yield f"up{levels - 1} = normalize x=down{levels - 1}"
    for i in reversed(range(levels - 1)):
        yield f"up{i} = elementwise epilogue=up{i + 1}*down{i}"
    yield "output up0"


def attention_of_any_length(nodes: int) -> Iterator[str]:
    yield "vary 16\ny0 = input shape=1x?x16\nw = constant shape=16x16"
    for i in range(1, layers := nodes // 7):
        yield f"x{i} = normalize x=y{i - 1}\nq{i} = linear x=x{i} w=w"
        yield f"k{i} = permute x=x{i} perm=0,2,1\ns{i} = matmul a=q{i} b=k{i}"
        yield f"p{i} = normalize x=s{i} kind=softmax\nm{i} = matmul a=p{i} b=x{i}"
        yield f"y{i} = elementwise epilogue=m{i}+y{i - 1}"
    yield f"output y{layers - 1}"


def seconds_to_compile(statements: str) -> float:
    start = time.perf_counter()
    graph = shapejit.Graph(statements)
    for name, shape in re.findall(r"(\w+) = constant shape=(\S+)", statements):
        graph.constant(name, np.ones([*map(int, shape.split("x"))], np.float32))
    graph.compile()
    return time.perf_counter() - start


if __name__ == "__main__":
    for kind in (residual_blocks, long_skips, attention_of_any_length):
        small, large = (seconds_to_compile("\n".join(kind(nodes))) for nodes in (2_000, 20_000))
        print(f"{kind.__name__:<26}{small:6.2f} s{large:7.2f} s")
