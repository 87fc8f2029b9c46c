"""Prints a manifest of realistic problems, drawn at random.

    python bench/draw.py gemm --seed 7 > drawn.txt

Extents are log-uniform over what users bring, and half of them are not multiples of 8. A problem
with too little or too much work to time is drawn again.
"""

import argparse
import math
import random
from collections.abc import Callable
from typing import NamedTuple


class Drawn(NamedTuple):
    line: str
    multiplications: int
    elements: int  # Of all its operands.


def extent(generator: random.Random, least: int, most: int) -> int:
    value = int(math.exp(generator.uniform(math.log(least), math.log(most + 1))))
    if value < 8:
        return value
    if generator.random() < 0.5:
        return value // 8 * 8
    return value if value % 8 else value - 1


def product(generator: random.Random, m: int, n: int, k: int, batch: int) -> Drawn:
    transposes = f"ta={int(generator.random() < 0.25)} tb={int(generator.random() < 0.5)}"
    line = f"gemm m={m} n={n} k={k} {transposes} batch={batch}"
    return Drawn(line, batch * m * n * k, batch * (m * k + k * n + m * n))


def gemm(generator: random.Random) -> Drawn:
    m, n, k = (extent(generator, 1, 100_000) for _ in range(3))
    return product(
        generator, m, n, k, extent(generator, 2, 1024) if generator.random() < 0.25 else 1
    )


def gemv(generator: random.Random) -> Drawn:
    """A matrix by a vector on either side, or a dot product."""
    if generator.random() < 0.15:
        return product(generator, 1, 1, extent(generator, 1000, 10_000_000), 1)
    length, k = (extent(generator, 8, 100_000) for _ in range(2))
    m, n = generator.sample([1, length], 2)
    return product(generator, m, n, k, 1)


def small(generator: random.Random) -> Drawn:
    """A product of a simulation's inner loop. It counts as enough work, whatever its size."""
    m, n, k = (extent(generator, 3, 128) for _ in range(3))
    return Drawn(f"gemm m={m} n={n} k={k}", max(m * n * k, 10**6), m * k + k * n + m * n)


def linear(generator: random.Random) -> Drawn:
    """A network's fully connected layer, which `gemm` seldom draws."""
    m = extent(generator, 1, 1024)
    n, k = (64 * extent(generator, 4, 128) for _ in range(2))
    return Drawn(f"gemm m={m} n={n} k={k} tb=1", m * n * k, m * k + k * n + m * n)


def narrow(generator: random.Random) -> Drawn:
    """A language model's layer. Its work is counted low, as that of its narrow types."""
    experts = generator.choice([0, 0, 0, 0, 8 * extent(generator, 1, 8)])
    m = extent(generator, 1, 12000 if experts else generator.choice([64, 256, 4096]))
    n, k = (128 * extent(generator, *((6, 24) if experts else (12, 160))) for _ in range(2))
    fp8 = f"dtype=e4m3 out_dtype=bf16 group={generator.choice([0, 128])}"
    integers = (
        f"dtype=bf16 bits={generator.choice([4, 4, 4, 8])} "
        f"group={generator.choice([32, 128, 128, 128])} zeros={int(generator.random() < 0.25)}"
    )
    weights = generator.choice([fp8, integers, *["dtype=bf16"] * (3 if experts else 0)])
    gate = " gate=silu" if generator.random() < 0.12 else ""
    line = f"linear m={m} n={n} k={k} experts={experts} {weights}{gate}"
    return Drawn(line, m * n * k // 2, 2 * max(experts, 1) * n * k)


def conv2d(generator: random.Random) -> Drawn:
    n = 1 if generator.random() < 0.5 else extent(generator, 2, 64)
    c, k = (extent(generator, 1, 2048) for _ in range(2))
    groups = generator.choices([1, generator.choice([2, 4, 8, 32]), c], [7, 1, 2])[0]
    c, k = (c, c) if groups == c > 1 else (-(-channels // groups) * groups for channels in (c, k))
    if generator.random() < 0.15:
        h, w = 1, extent(generator, 100, 100_000)
        r, s = 1, generator.choice([1, 3, 5, 7, 9, 15, 31])
    else:
        h = extent(generator, 4, 1100)
        w = h if generator.random() < 0.5 else extent(generator, 4, 1100)
        r = s = generator.choices([1, 3, 5, 7, 9, 11, 13], [8, 12, 3, 3, 1, 1, 1])[0]
    stride = generator.choices([1, 2, 4], [15, 4, 1])[0]
    dilation = generator.choice([2, 4, 12]) if s > 1 == stride and generator.random() < 0.15 else 1
    line = (
        f"conv2d x={n}x{c}x{h}x{w} k={k} kernel={r}x{s} stride={stride} dilation={dilation} "
        f"pad={r // 2 * dilation}x{s // 2 * dilation} groups={groups}"
    )
    outputs = n * k * -(-h // stride) * -(-w // stride)
    terms = c // groups * r * s
    return Drawn(line, outputs * terms, n * c * h * w + k * terms + outputs)


def layer(generator: random.Random, batches: tuple[int, int, int] = (1, 2, 8)) -> Drawn:
    """A convolution like those inside an image network, which `conv2d` seldom draws."""
    n = generator.choices(batches, [6, 1, 1])[0]
    c, k = (16 * extent(generator, 2, 128) for _ in range(2))
    side, kernel = extent(generator, 7, 160), generator.choice([1, 3, 3])
    stride = generator.choices([1, 2], [5, 1])[0]
    k, groups = (c, c) if kernel == 3 and generator.random() < 0.2 else (k, 1)
    line = (
        f"conv2d x={n}x{c}x{side}x{side} k={k} kernel={kernel} stride={stride} "
        f"pad={kernel // 2} groups={groups}"
    )
    outputs, terms = n * k * (-(-side // stride)) ** 2, c // groups * kernel**2
    return Drawn(line, outputs * terms, n * c * side**2 + k * terms + outputs)


def batched_layer(generator: random.Random) -> Drawn:
    return layer(generator, (32, 16, 64))


def deep_layer(generator: random.Random) -> Drawn:
    """One of a network's last 3x3 layers, whose filters are far larger than its images."""
    groups = generator.choices([1, 32], [3, 1])[0]
    c, k = (
        groups * 16 * extent(generator, *((8, 48) if groups == 1 else (2, 8))) for _ in range(2)
    )
    side, stride = extent(generator, 6, 40), generator.choices([1, 2], [4, 1])[0]
    line = f"conv2d x=1x{c}x{side}x{side} k={k} kernel=3 stride={stride} pad=1 groups={groups}"
    outputs, terms = k * (-(-side // stride)) ** 2, c // groups * 9
    return Drawn(line, outputs * terms, c * side**2 + k * terms + outputs)


def conv(generator: random.Random, rank: int, is_transposed: bool) -> Drawn:
    n = 1 if generator.random() < 0.6 else extent(generator, 2, 32)
    c, k = (extent(generator, 8, 1024 if rank < 3 else 512) for _ in range(2))
    k, groups = (c, c) if generator.random() < 0.15 else (k, 1)
    image = [extent(generator, *[(100, 100_000), (4, 256), (4, 128)][rank - 1])] * rank
    if rank == 3 and generator.random() < 0.5:
        image[0] = extent(generator, 2, 32)
    if is_transposed:
        stride = generator.choice([2, 2, 4, 5, 8]) if rank == 1 else 2
        kernel = generator.choice([stride, stride + 1, 2 * stride])
        pad = (kernel - stride + 1) // 2
        name, own_field = "conv_transpose", f"output_pad={(kernel - stride) % 2}"
        windows, outputs = math.prod(image), math.prod(image) * stride**rank
    else:
        kernel = generator.choice([3, 3, 5, 7, 11, 31] if rank == 1 else [1, 3, 3, 3, 5])
        stride = generator.choices([1, 2], [4, 1])[0]
        dilation = generator.choice([1, 1, 3, 5]) if rank == 1 == stride else 1
        pad = kernel // 2 * dilation
        name, own_field = "conv", f"dilation={dilation}"
        windows = outputs = math.prod(-(-side // stride) for side in image)
    line = (
        f"{name}{rank}d x={n}x{c}x{'x'.join(map(str, image))} k={k} kernel={kernel} "
        f"stride={stride} pad={pad} {own_field} groups={groups}"
    )
    weights = k * c // groups * kernel**rank
    return Drawn(line, n * windows * weights, n * (c * math.prod(image) + k * outputs) + weights)


def conv1d(generator: random.Random) -> Drawn:
    return conv(generator, 1, is_transposed=False)


def conv3d(generator: random.Random) -> Drawn:
    return conv(generator, 3, is_transposed=False)


def conv_transpose(generator: random.Random) -> Drawn:
    return conv(generator, generator.randint(1, 3), is_transposed=True)


def transpose(generator: random.Random) -> Drawn:
    rank = generator.randint(2, 6)
    shape = [extent(generator, 2, round(10 ** (10 / rank))) for _ in range(rank)]
    order = list(range(rank))
    while order == sorted(order):
        generator.shuffle(order)
    line = f"transpose shape={'x'.join(map(str, shape))} perm={','.join(map(str, order))}"
    return Drawn(line, 0, 2 * math.prod(shape))


KINDS: dict[str, Callable[[random.Random], Drawn]] = {
    draw.__name__: draw
    for draw in (
        *(gemm, gemv, small, linear, narrow, transpose),
        *(conv2d, layer, batched_layer, deep_layer, conv1d, conv3d, conv_transpose),
    )
}
# The least work, the most multiplications and the most elements.
LIMITS = {"cpu": (1e4, 2e9, 3e7), "cpu-large": (1e9, 1e10, 6e7), "cuda": (1e6, 1e11, 2e8)}


def main() -> None:
    parser = argparse.ArgumentParser(description="Prints a manifest of random problems.")
    parser.add_argument("kind", choices=KINDS)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--rows", type=int, default=100)
    parser.add_argument("--sized-for", choices=LIMITS, default="cpu")
    arguments = parser.parse_args()
    least, most_multiplications, most_elements = LIMITS[arguments.sized_for]
    generator = random.Random(arguments.seed)
    row = 0
    while row < arguments.rows:
        line, multiplications, elements = KINDS[arguments.kind](generator)
        is_small_enough = multiplications <= most_multiplications and elements <= most_elements
        if is_small_enough and max(multiplications, elements) >= least:
            row += 1
            print(f"{line} name={arguments.kind}_{row:03}")


if __name__ == "__main__":
    main()
