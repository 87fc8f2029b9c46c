import itertools
from typing import Any

from ._call import Call
from ._core import View
from ._epilogue import Epilogue
from ._lines import dense_strides, line_of
from ._products import Strided, as_matrices, gemm_of, product_shape, storage_of, with_unit_axis
from ._quantization import Quantization
from ._tracing import traceable


def _strided(view: View) -> Strided:
    return Strided(view.shape, view.strides)


@traceable
def matmul(
    a: Any,
    b: Any,
    bias: Any = None,
    *,
    act: str | None = None,
    math: str | None = None,
    quantization: Quantization | None = None,
    out_dtype: Any = None,
    out: Any = None,
    wait: bool = True,
) -> Any:
    """act(a @ b + bias), with numpy.matmul's vectors and broadcasting; bias is by column."""
    call = Call(a, "a", wait)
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

    epilogue = Epilogue(call, n, bias, act, quantization, out_dtype, math)
    c = call.output(out, shape, dense_strides(shape), epilogue.out_dtype, is_row_major)
    if 0 in shape:
        return call.result()
    gemm = gemm_of(_strided(left), _strided(right), stack_of(c))
    steps = [step * left.itemsize for loop in gemm.loops for step in (loop.a, loop.b)]
    steps += [loop.c * c.itemsize for loop in gemm.loops]
    fields = gemm.fields | epilogue.fields(left, right, c, steps=steps)
    kernel = call.compile(line_of("gemm", **fields))
    for index in itertools.product(*(range(loop.extent) for loop in gemm.loops)):
        at = list(zip(index, gemm.loops, strict=True))
        epilogue.run(
            kernel,
            left.restrided(*gemm.a, sum(i * loop.a for i, loop in at)),
            right.restrided(*gemm.b, sum(i * loop.b for i, loop in at)),
            c.restrided(*gemm.c, sum(i * loop.c for i, loop in at)),
        )
    return call.result()
