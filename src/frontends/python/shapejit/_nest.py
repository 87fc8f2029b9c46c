"""What the one-shot calls that multiply no matrices share."""

import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypedDict

from ._call import Call, alignment
from ._core import DTYPES, View
from ._epilogue import name_of_dtype, narrowness
from ._expression import Expression
from ._lines import Shape, dense_strides, line_of


class Options(TypedDict, total=False):
    """The keywords that all of them take."""

    epilogue: str | None
    operands: Mapping[str, Any] | None
    out_dtype: Any
    out: Any


def line_dtype(field: str, name: str) -> str:
    if name == "bool":
        return "u8"
    if name not in DTYPES:
        raise TypeError(f"{field}: there is no arithmetic on {name}")
    return DTYPES[name]


def listed_axes(axes: int | Sequence[int] | None, rank: int) -> Shape:
    """In order, and counted from the first. None means all."""
    if axes is None:
        return tuple(range(rank))
    listed = [*map(operator.index, axes if isinstance(axes, Iterable) else [axes])]
    for axis in listed:
        if not -rank <= axis < rank:
            raise ValueError(f"axes: there is no axis {axis} among x's {rank}")
    if not listed or len({axis % rank for axis in listed}) < len(listed):
        raise ValueError(f"axes: expected at least one, and each only once, got {axes}")
    return tuple(sorted(axis % rank for axis in listed))


def strides_like(shape: Shape, like: Sequence[int]) -> Shape:
    """Dense, with the axes in the order of other strides. Broadcast axes keep their places."""
    moving = [axis for axis, step in enumerate(like) if step != 0 and shape[axis] > 1]
    by_stride = iter(sorted(moving, key=lambda axis: -abs(like[axis])))
    order = [next(by_stride) if axis in moving else axis for axis in range(len(shape))]
    # Its cache cannot hash symbolic extents.
    dense = dense_strides.__wrapped__(tuple(shape[axis] for axis in order))
    steps = dict(zip(order, dense, strict=True))
    return tuple(steps[axis] for axis in range(len(shape)))


class NestCall(Call):
    def __init__(self, x: Any, options: Options) -> None:
        if unknown := options.keys() - Options.__annotations__.keys():
            raise TypeError(f"got an unexpected keyword argument {unknown.pop()!r}")
        super().__init__(x, "x", True)
        self.options = options

    def expression(self, shape: Shape) -> Expression:
        options = self.options
        return Expression(
            self, options.get("epilogue"), options.get("operands"), shape, options.get("out")
        )

    def y(self, shape: Shape, strides: Shape) -> View:
        """Comes after all inputs."""
        given = self.options.get("out_dtype")
        dtype = self.first.dtype if given is None else name_of_dtype(given)
        if dtype == "bool":
            raise TypeError("out_dtype: a result cannot be bool; name a float or an 8-bit integer")
        line_dtype("dtype", self.dtype_name())
        line_dtype("out_dtype", dtype)
        return self.output(self.options.get("out"), shape, strides, dtype)

    def run(
        self,
        operation: str,
        fields: dict[str, Any],
        expression: Expression,
        x: View,
        y: View,
        indices: View | None = None,
    ) -> Any:
        steps = [view.address * narrowness(view, y) for view in expression.views.values()]
        line = line_of(
            operation,
            **fields,
            x_strides=x.strides or None,
            y_strides=y.strides or None,
            dtype=line_dtype("dtype", x.dtype),
            out_dtype=line_dtype("out_dtype", y.dtype),
            align=alignment([x, y, *filter(None, [indices])], *steps),
        )
        self.compile(expression.added_to(line))(x, indices, operands=expression.views, out=y)
        return self.result()
