"""Draws a graph, and works out each of its values with PyTorch in f64 as it goes."""

import math
import random

import torch
from torch.nn import functional

import shapejit

EXPRESSIONS = {
    "relu({a})": lambda a, b: a.relu(),
    "{a} + {b}": lambda a, b: a + b,
    "{a} * {b}": lambda a, b: a * b,
    "{b} - 0.5 * {a}": lambda a, b: b - 0.5 * a,
    "silu({a}) * tanh({b})": lambda a, b: functional.silu(a) * b.tanh(),
    "-{a} * 2 + -1": lambda a, b: -a * 2 - 1,
    "max({a}, {b}) + {a}": lambda a, b: torch.maximum(a, b) + a,
    "({a} + 0.25) * {b} + 1": lambda a, b: (a + 0.25) * b + 1,
}


def text_of(numbers):
    return "x".join(map(str, numbers))


class RandomGraph:
    def __init__(self, seed, length=None):
        """`length` is the extent of one of the first input's axes."""
        self.random = random.Random(seed)
        torch.manual_seed(seed)
        self.graph = shapejit.Graph()
        self.values = {}
        self.computed = []
        self.inputs = []
        self.constants = {}
        shape = [self.pick(1, 2), self.pick(3, 4, 8), self.pick(4, 6), self.pick(4, 8)]
        if length:
            shape[self.pick(0, 0, 2, 3)] = length
        self.new_input(shape)
        makers = [getattr(self, name) for name in dir(self) if name.startswith("add_")]
        for _ in range(self.random.randint(1, 16)):
            x = self.pick(*self.computed[-self.pick(1, 1, 2, 6) :])
            self.pick(*makers, *[self.add_elementwise] * 4)(x, self.values[x])
        outputs = [self.computed[-1], *self.random.choices(self.computed, k=self.pick(0, 1, 3))]
        self.graph.add("output " + " ".join(outputs))
        self.expected = [self.values[name] for name in outputs]

    def pick(self, *options):
        return self.random.choice(options)

    def shuffled_axes(self, rank):
        return self.random.sample(range(rank), rank)

    def node(self, statement, value):
        name = f"n{len(self.values)}"
        self.graph.add(f"{name} = {statement}")
        self.values[name] = value
        self.computed.append(name)
        return name

    def new_input(self, shape):
        order = self.pick(range(len(shape)), self.shuffled_axes(len(shape)))
        x = torch.empty_permuted(shape, list(order)).normal_()
        self.inputs.append(x)
        return self.node(f"input shape={text_of(shape)} strides={text_of(x.stride())}", x.double())

    def constant(self, *shape, scale=1.0, least=None):
        name = f"c{len(self.values)}"
        values = torch.randn(shape) * scale if least is None else torch.rand(shape) + least
        self.graph.constant(name, values)
        self.constants[name] = values
        self.values[name] = values.double()
        return name, self.values[name]

    def bias(self, count):
        name, values = self.constant(count)
        return self.pick(("", None), (f"bias={name}", values))

    def add_elementwise(self, x, value):
        shape = [self.pick(1, n) for n in value.shape][self.random.randrange(value.dim()) :]
        alike = [name for name in self.computed if self.values[name].shape == value.shape]
        kind = self.pick("constant", "constant", "earlier", "earlier", "input")
        if kind == "constant":
            other = self.constant(*shape)[0]
        else:
            other = self.pick(*alike) if kind == "earlier" else self.new_input(shape)
        text, function = self.pick(*EXPRESSIONS.items())
        result = function(value, self.values[other])
        self.node(f'elementwise epilogue="{text.format(a=x, b=other)}"', result)

    def add_permute(self, x, value):
        axes = self.shuffled_axes(value.dim())
        self.node(f"permute x={x} perm={text_of(axes)}", value.permute(axes))

    def add_reshape(self, x, value):
        shape = list(value.shape)
        axis = self.random.randrange(len(shape))
        if len(shape) < 5 and shape[axis] % 2 == 0 and self.pick(True, len(shape) < 4):
            shape[axis : axis + 1] = [2, shape[axis] // 2]
        else:
            shape[axis : axis + 2] = [-1]
        self.node(f"reshape x={x} shape={text_of(shape)}", value.reshape(shape))

    def add_slice(self, x, value):
        axis = self.random.randrange(value.dim())
        start, step = self.random.randrange(value.shape[axis]) // 2, self.pick(1, 1, 2)
        part = value[(slice(None),) * axis + (slice(start, None, step),)]
        self.node(f"slice x={x} axis={axis} start={start} step={step}", part)

    def add_concat(self, x, value):
        axis = self.random.randrange(value.dim())
        alike = [name for name in self.computed if self.values[name].shape == value.shape]
        parts = [x, self.pick(*alike), self.constant(*value.shape)[0]][: self.pick(2, 2, 3)]
        whole = torch.cat([self.values[name] for name in parts], axis)
        self.node(f"concat x={','.join(parts)} axis={axis}", whole)

    def add_convolutions(self, x, value):
        if value.dim() != 4:
            return
        channels, side, stride = value.shape[1], self.pick(1, 3), self.pick(1, 1, 2)
        groups = self.pick(1, 1, channels)
        for _ in range(self.pick(1, 1, 3)):
            filters = (
                channels if groups > 1 else self.pick(4, 5, 8),
                channels // groups,
                side,
                side,
            )
            name, w = self.constant(*filters, scale=math.prod(filters[1:]) ** -0.5)
            field, bias = self.bias(filters[0])
            self.node(
                f"conv2d x={x} w={name} {field} stride={stride} pad={side // 2} groups={groups}",
                functional.conv2d(value, w, bias, stride, side // 2, groups=groups),
            )

    def add_batch_norm(self, x, value):
        if value.dim() < 2:
            return
        parts = [self.constant(value.shape[1], least=0.5) for _ in range(4)]
        self.node(
            "batch_norm x={} mean={} variance={} weight={} bias={}".format(x, *dict(parts)),
            functional.batch_norm(value, *dict(parts).values()),
        )

    def add_linear_layers(self, x, value):
        for _ in range(self.pick(1, 1, 3)):
            depth = value.shape[-1]
            name, w = self.constant(self.pick(3, 4, 8), depth, scale=depth**-0.5)
            field, bias = self.bias(len(w))
            self.node(f"linear x={x} w={name} {field}", functional.linear(value, w, bias))

    def add_matmul(self, x, value):
        if value.dim() < 2 or value.shape[-2] > 32:
            return
        axes = [*range(value.dim() - 2), value.dim() - 1, value.dim() - 2]
        bounded = self.node(f'elementwise epilogue="tanh({x}) / 4"', value.tanh() / 4)
        other = self.node(f"permute x={bounded} perm={text_of(axes)}", self.values[bounded].mT)
        self.node(f"matmul a={x} b={other}", value @ self.values[other])

    def add_reduce(self, x, value):
        axis = self.random.randrange(value.dim())
        kind, function = self.pick(("mean", torch.mean), ("max", torch.amax))
        self.node(f"reduce x={x} axes={axis} kind={kind}", function(value, axis, keepdim=True))

    def add_normalize(self, x, value):
        axis = self.random.randrange(value.dim())
        self.node(f"normalize x={x} axes={axis} kind=softmax", value.softmax(axis))
        self.node(f"normalize x={x} eps=1", functional.layer_norm(value, value.shape[-1:], eps=1))

    def add_sampling(self, x, value):
        if value.dim() != 4:
            return
        self.node(f"pool2d x={x} kernel=3 stride=2 pad=1", functional.max_pool2d(value, 3, 2, 1))
        resized = functional.interpolate(value, (5, 8), mode="bilinear")
        self.node(f"resize2d x={x} size=5x8 mode=bilinear", resized)

    def add_attention(self, x, value):
        if value.dim() != 4 or value.shape[-1] > 128:
            return
        name, mask = self.constant(*[value.shape[2]] * self.pick(1, 2))
        k = self.node(f"elementwise epilogue=tanh({x})", value.tanh())
        scores = value @ value.tanh().mT / math.sqrt(value.shape[-1]) + mask
        self.node(f"attention q={x} k={k} v={x} mask={name}", scores.softmax(-1) @ value)
