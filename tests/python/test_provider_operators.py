"""Single nodes with drawn attributes and open shapes, against ONNX Runtime's own kernels."""

import numpy as np
import onnx
import pytest
from onnx import helper
from provider_support import Pair, needs_provider

pytestmark = needs_provider


class Draws:
    """Each method gives a node's operator, its inputs and its attributes."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def some(self, count, *choices):
        return [self.pick(*choices) for _ in range(count)]

    def floats(self, *shape):
        return self.random.uniform(-1, 1, shape).astype(np.float32)

    def tensor(self, least_rank=1):
        return self.floats(*self.some(self.random.integers(least_rank, 5), 0, *[1, 2, 3, 5, 8] * 3))

    def axis(self, x):
        return int(self.random.integers(-x.ndim, x.ndim))

    def window(self, rank):
        kernel = self.some(rank, 1, 2, 3, 4)
        attributes = {"kernel_shape": kernel, "strides": self.some(rank, 1, 1, 2)}
        automatic = self.pick("NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
        if automatic != "NOTSET":
            return attributes | {"auto_pad": automatic}
        pads = [int(self.random.integers(size)) for size in kernel * 2]
        return attributes | {"pads": pads, "dilations": self.some(rank, 1, 1, 2)}

    def conv(self):
        rank, groups, op = self.pick(1, 2, 3), self.pick(1, 2), self.pick("Conv", "ConvTranspose")
        attributes, (c, k) = self.window(rank) | {"group": groups}, self.some(2, 1, 3, 8)
        filters = (groups * k, c) if op == "Conv" else (groups * c, k)
        x = self.floats(self.pick(0, 1, 1, 2), groups * c, *self.some(rank, 7, 8, 11))
        w = self.floats(*filters, *attributes["kernel_shape"])
        return op, [x, w, self.floats(groups * k)][: self.pick(2, 3)], attributes

    def pool(self):
        rank, op = self.pick(1, 2), self.pick("MaxPool", "AveragePool")
        attributes = self.window(rank) | {"ceil_mode": self.pick(0, 1)}
        attributes |= {"count_include_pad": self.pick(0, 1)} if op == "AveragePool" else {}
        return op, [self.floats(2, 3, *self.some(rank, 1, 2, 7, 8, 11))], attributes

    def resize(self):
        x = self.floats(2, 3, *self.some(self.pick(1, 2, 2, 3), 1, 4, 7))
        scales = np.float32([1, 1, *self.some(x.ndim - 2, 0.5, 1, 1.3, 2, 3)])
        sizes = np.int64([2, 3, *self.some(x.ndim - 2, 1, 4, 8, 21)])
        positions = self.pick("half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners")
        rounding = self.pick("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")
        attributes = {"coordinate_transformation_mode": positions, "nearest_mode": rounding}
        inputs = self.pick([x, None, scales], [x, None, None, sizes])
        return "Resize", inputs, attributes | {"mode": self.pick("nearest", "linear")}

    def slice(self):
        x = self.tensor()
        bounds = [-(2**63), -9, -2, -1, 0, 1, 3, 2**63 - 1]
        lists = self.some(2, *bounds) + [self.axis(x), self.pick(1, 1, 2, -1, -3)]
        return "Slice", [x, *(np.int64([number]) for number in lists)], {}

    def pad(self):
        x, mode = self.tensor(), self.pick("constant", "constant", "edge", "reflect", "wrap")
        pads = np.int64(self.some(2 * x.ndim, 0, 0, 1, 2, -1 if mode == "constant" else 0))
        return "Pad", [x, pads, self.floats()][: self.pick(2, 3)], {"mode": mode}

    def gather(self):
        x = self.tensor()
        axis = self.axis(x)
        extent = max(x.shape[axis], 1)
        indices = self.random.integers(-extent, extent, self.some(self.pick(0, 1, 2), 0, 1, 3, 4))
        return "Gather", [x, np.asarray(indices, self.pick(np.int64, np.int32))], {"axis": axis}

    def concat(self):
        x = self.tensor()
        axis = self.axis(x)
        return "Concat", [x, x.repeat(self.pick(0, 2), axis), -x], {"axis": axis}

    def reduce(self):
        x = self.tensor()
        op = "Reduce" + self.pick("Sum", "Mean", "Max", "Min", "L1", "L2", "SumSquare")
        axes = np.int64(self.random.permutation(x.ndim)[: self.pick(0, 1, 2)])
        return op, [x, axes], {"keepdims": self.pick(0, 1)}

    def matmul(self):
        m, n, k = self.some(3, 0, *[1, 3, 17] * 3)
        a, b = (self.some(self.pick(0, 0, 1, 2), 1, 3) for _ in range(2))
        a, b = self.pick([*a, m, k], [*a, m, k], [k]), self.pick([*b, k, n], [*b, k, n], [k])
        return "MatMul", [self.floats(*a), self.floats(*b)], {}

    def binary(self):
        x = self.tensor(0)
        other = self.floats(*[self.pick(1, extent) for extent in x.shape][self.pick(0, 1) :])
        op = self.pick("Add", "Sub", "Div", "Max", "Less", "Sum")
        return op, self.pick([x, other], [other, x]), {}

    def normalization(self):
        x = self.tensor()
        axis = self.axis(x)
        if self.pick(True, False):
            return "Softmax", [x], {"axis": axis}
        return (
            "LayerNormalization",
            [x, *(self.floats(*x.shape[axis:]) for _ in "wb")],
            {"axis": axis},
        )


def model_of_node(op, arrays, attributes, with_constants):
    names = ["" if array is None else f"x{index}" for index, array in enumerate(arrays)]
    given = {name: array for name, array in zip(names, arrays, strict=True) if name}
    inputs = {"x0": given["x0"]} if with_constants else given
    graph = helper.make_graph(
        [helper.make_node(op, names, ["y"], **attributes)],
        op,
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), None)
            for name, x in inputs.items()
        ],
        [onnx.ValueInfoProto(name="y")],
        [onnx.numpy_helper.from_array(x, name) for name, x in given.items() if name not in inputs],
    )
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])
    return model.SerializeToString(), inputs


@pytest.mark.parametrize(
    "kind",
    "conv pool resize slice pad gather concat reduce matmul binary normalization".split(),
)
def test_drawn_nodes(kind, target):
    count, taken, failures = 200 if target == "cpu" else 16, 0, []
    for seed in range(count):
        op, arrays, attributes = getattr(Draws(seed), kind)()
        model, inputs = model_of_node(op, arrays, attributes, kind == "conv" or seed % 2)
        try:
            pair = Pair(model, target)
            pair.theirs.run(None, inputs)
        except Exception:
            continue
        taken += "1 region" in pair.report
        try:
            pair.check(**inputs)
        except Exception as error:
            shown = [x if x is None or x.dtype.kind == "i" else x.shape for x in arrays]
            failures.append(
                f"{seed} {op} {shown} {attributes}: {' '.join(str(error).split())[:200]}"
            )
    assert not failures, "\n".join(failures)
    assert taken > count / 3
