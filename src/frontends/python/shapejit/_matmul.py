from collections.abc import Mapping
from typing import Any

from ._call import Call
from ._core import View
from ._epilogue import Epilogue, narrowness
from ._expression import Expression
from ._linear import linear
from ._lines import dense_strides, line_of, word
from ._low_bits import LowBitWeights
from ._products import Strided, as_matrices, gemm_of, product_shape, storage_of, with_unit_axis
from ._quantization import Quantization
from ._tracing import traceable


def _strided(view: View) -> Strided:
    return Strided(view.shape, view.strides)


def _moved(view: View, to: Strided, offset: int) -> View:
    return view.restrided(*to, offset)


def _has_narrower_weights(call: Call, b: Any) -> bool:
    is_of_halves = call.first.dtype == "float32" and getattr(b, "itemsize", 0) == 2
    return is_of_halves and call.first.target == "cpu" and b.ndim == 2 and "float" in str(b.dtype)


@traceable
def matmul(
    a: Any,
    b: Any,
    bias: Any = None,
    *,
    act: str | None = None,
    epilogue: str | None = None,
    operands: Mapping[str, Any] | None = None,
    math: str | None = None,
    quantization: Quantization | None = None,
    out_dtype: Any = None,
    out: Any = None,
    wait: bool = True,
) -> Any:
    """act(a @ b + bias), with numpy.matmul's vectors and broadcasting; bias is by column.

    An `epilogue` such as "silu(acc) * up" is applied to a @ b + bias, which it calls acc. Its other
    names are in `operands`, and broadcast against the result.

    b may be LowBitWeights. On the CPU it may also be a matrix of halves when a is float32.
    """
    call = Call(a, "a", wait)
    if isinstance(b, LowBitWeights) or _has_narrower_weights(call, b):
        if math is not None or quantization is not None:
            raise TypeError("math and quantization: are not for narrow weights")
        if word("act", act, "relu") and str(act).lower() != "none":
            epilogue = f"{act}({epilogue or 'acc'})"
        w = b if isinstance(b, LowBitWeights) else b.T
        return linear(
            a, w, bias, epilogue=epilogue, operands=operands, out_dtype=out_dtype, out=out
        )
    given = [call.first, call.input(b, "b")]
    for name, view in zip("ab", given, strict=True):
        if not view.shape:
            raise ValueError(f"{name}: expected a vector or matrices, got a scalar")
    has_rows, has_columns = (len(view.shape) > 1 for view in given)
    left, right = (
        view.restrided(*matrices)
        if storage_of(matrices)
        else call.dense_matrices(view.restrided(*matrices))
        for view, matrices in zip(given, as_matrices(*map(_strided, given)), strict=True)
    )
    *batch, m, n = product_shape(left.shape, right.shape)
    shape = (*batch, *[m] * has_rows, *[n] * has_columns)

    def stack_of(view: View) -> Strided:
        c = _strided(view) if has_rows else with_unit_axis(_strided(view), len(batch))
        return c if has_columns else with_unit_axis(c, len(batch) + 1)

    def is_row_major(view: View) -> bool:
        storage = storage_of(stack_of(view))
        return storage is not None and not storage[0]

    expression = Expression(call, epilogue, operands, shape, out)
    finish = Epilogue(call, n, expression, bias, act, quantization, out_dtype, math)
    c = call.output(out, shape, dense_strides(shape), finish.out_dtype, is_row_major)
    if 0 in shape:
        return call.result()
    views = (left, right, c, *expression.views.values())
    gemm = gemm_of(_strided(left), _strided(right), *map(stack_of, views[2:]))
    steps = [
        step * view.itemsize * (narrowness(view, c) if which > 2 else 1)
        for loop in gemm.loops
        for which, (step, view) in enumerate(zip(loop.steps, views, strict=True))
    ]
    line = line_of("gemm", **gemm.fields, **finish.fields(left, right, c, steps=steps))
    kernel = call.compile(expression.added_to(line, gemm.operand_strides))
    for offsets in gemm.offsets():
        x, w, y, *rest = map(_moved, views, gemm.arrays, offsets)
        finish.run(kernel, x, w, y, dict(zip(expression.views, rest, strict=True)) if rest else {})
    return call.result()
