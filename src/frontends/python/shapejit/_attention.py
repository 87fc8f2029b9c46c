from typing import Any

from ._call import Call, alignment
from ._core import View
from ._epilogue import narrowness
from ._lines import Shape, broadcast_strides, line_of
from ._nest import line_dtype, strides_like
from ._tracing import traceable


def _has_dense_rows(view: View) -> bool:
    return view.shape[3] == 1 or view.strides[3] == 1


def strides_of_result(shape: Shape, strides_of_q: Shape) -> Shape:
    """The width is innermost, whatever q's is."""
    return strides_like(shape, [*(2 * step for step in strides_of_q[:3]), 1])


def _heads(call: Call, view: View, name: str) -> View:
    if len(view.shape) != 4:
        raise ValueError(f"{name}: expected batch x heads x tokens x width, got shape {view.shape}")
    if view.dtype != call.first.dtype:
        raise TypeError(f"{name}: expected {call.first.dtype} like q, got {view.dtype}")
    return view if _has_dense_rows(view) else call.dense(view)


@traceable
def attention(
    q: Any,
    k: Any,
    v: Any,
    mask: Any = None,
    *,
    causal: bool = False,
    scale: float | None = None,
    out: Any = None,
) -> Any:
    """As torch.nn.functional.scaled_dot_product_attention, on batch x heads x tokens x width.

    k and v may have fewer heads than q. A mask of bools says which keys are seen, and one of floats
    is added to the scores. The result has its axes in q's order.
    """
    call = Call(q, "q", True)
    dtype = line_dtype("dtype", call.dtype_name())
    queries = _heads(call, call.first, "q")
    keys = _heads(call, call.input(k, "k"), "k")
    values = _heads(call, call.input(v, "v", keys.shape), "v")
    batch, heads, length, width = queries.shape
    if (keys.shape[0], keys.shape[3]) != (batch, width):
        raise ValueError(f"k: expected shape ({batch}, heads, keys, {width}), got {keys.shape}")
    named = {"v": values}
    if mask is not None:
        given = call.input(mask, "mask")
        if given.dtype not in ("bool", queries.dtype):
            raise TypeError(f"mask: expected bool or {queries.dtype}, got {given.dtype}")
        scores = (batch, heads, length, keys.shape[2])
        named["mask"] = given.restrided(
            scores, broadcast_strides("mask", given.shape, given.strides, scores)
        )
    strides = strides_of_result(queries.shape, call.first.strides)
    y = call.output(out, queries.shape, strides, queries.dtype, _has_dense_rows)
    line = line_of(
        "attention",
        batch=batch,
        heads=heads,
        kv_heads=keys.shape[1],
        queries=length,
        keys=keys.shape[2],
        width=width,
        scale=None if scale is None else float(scale),
        causal=bool(causal),
        mask=None if mask is None else "boolean" if given.dtype == "bool" else "additive",
        mask_strides=None if mask is None else named["mask"].strides,
        q_strides=queries.strides[:3],
        k_strides=keys.strides[:3],
        v_strides=values.strides[:3],
        y_strides=y.strides[:3],
        dtype=dtype,
        align=alignment(
            [queries, keys, y], *(view.address * narrowness(view, y) for view in named.values())
        ),
    )
    call.compile(line)(queries, keys, operands=named, out=y)
    return call.result()
