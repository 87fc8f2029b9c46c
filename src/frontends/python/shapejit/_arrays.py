"""All that differs from one array library to another: new arrays, and current streams."""

import sys
from collections.abc import Sequence
from typing import Any

from ._core import View


def _library_of(array: object, name: str, array_class: str) -> Any:
    """The module, if the array is one of its. Nothing is imported for this."""
    module = sys.modules.get(name)
    return module if module and isinstance(array, getattr(module, array_class)) else None


def stream_of(array: Any) -> int:
    """For a CUDA array whose type has no DLPack exchange table. 0 is the default stream."""
    if torch := _library_of(array, "torch", "Tensor"):
        return int(torch.cuda.current_stream(array.device).cuda_stream)
    if cupy := _library_of(array, "cupy", "ndarray"):
        with array.device:
            return int(cupy.cuda.get_current_stream().ptr)
    return 0


def is_immutable(array: Any) -> bool:
    """JAX's capsules do not say so."""
    return _library_of(array, "jax", "Array") is not None


def as_bits(array: Any) -> Any:
    """A NumPy array of a type that it does not share, such as datetime64, as plain bytes."""
    if (numpy := _library_of(array, "numpy", "ndarray")) and not array.dtype.hasobject:
        return memoryview(numpy.asarray(array).view(f"V{array.itemsize}"))
    return None


def hides_elements(array: Any) -> bool:
    """For a masked array."""
    return b"\1" in array.mask.tobytes()  # A record's mask has no any().


def mark_written(array: Any) -> None:
    """So that autograd refuses to use a value that it had saved."""
    if torch := _library_of(array, "torch", "Tensor"):
        torch.autograd.graph.increment_version(array)


def stream_ordered_bytes(like: Any, count: int) -> Any:
    """GPU memory that may be dropped while queued work uses it; None if the library has none."""
    if torch := _library_of(like, "torch", "Tensor"):
        return torch.empty(count, dtype=torch.uint8, device=like.device)
    if cupy := _library_of(like, "cupy", "ndarray"):
        with like.device:
            return cupy.empty(count, cupy.uint8)
    return None


def scalar_like(like: Any, value: float, dtype: str) -> Any:
    """The number as an array on the device of `like`."""
    if torch := _library_of(like, "torch", "Tensor"):
        return torch.full((), value, dtype=getattr(torch, dtype), device=like.device)
    if cupy := _library_of(like, "cupy", "ndarray"):
        with like.device:
            return cupy.full((), value, dtype)
    if hasattr(like, "__array_namespace__") and not _library_of(like, "numpy", "ndarray"):
        library = like.__array_namespace__()
        return library.full((), value, dtype=getattr(library, dtype), device=like.device)
    import numpy

    return numpy.full((), value, dtype)


def converted(array: Any, dtype: Any) -> Any:
    """A copy. `dtype` is a name, or a type of the array's own library."""
    if torch := _library_of(array, "torch", "Tensor"):
        kind = getattr(torch, dtype) if isinstance(dtype, str) else dtype
        return array.detach().to(kind, copy=True, memory_format=torch.contiguous_format)
    return array.astype(dtype)


def stacked(arrays: Sequence[Any], axis: int) -> Any:
    """Along a new axis."""
    first = arrays[0]
    library = _library_of(first, "torch", "Tensor") or _library_of(first, "cupy", "ndarray")
    return (library or first.__array_namespace__()).stack(arrays, axis)


def _span(shape: Sequence[int], strides: Sequence[int]) -> int:
    return 1 + sum(max(n - 1, 0) * stride for n, stride in zip(shape, strides, strict=True))


def _aligned_ndarray(shape: Sequence[int], strides: Sequence[int], dtype: Any) -> Any:
    """NumPy aligns to 16 bytes, and stores that split cache lines can take twice as long."""
    import numpy

    size = numpy.dtype(dtype).itemsize
    memory = numpy.empty(_span(shape, strides) * size + 63, numpy.uint8)
    offset = -View.of(memory, "out").address % 64
    return numpy.ndarray(shape, dtype, memory, offset, [stride * size for stride in strides])


class Fresh:
    """An uninitialized array of the kind, and on the device, of `like`."""

    def __init__(
        self, like: Any, seen: View, shape: Sequence[int], strides: Sequence[int], dtype: str
    ) -> None:
        self._adopt = None
        own_dtype = getattr(like, "dtype", dtype) if dtype == seen.dtype else dtype
        if torch := _library_of(like, "torch", "Tensor"):
            kind = own_dtype if dtype == seen.dtype else getattr(torch, dtype)
            self._array = torch.empty_strided(shape, strides, dtype=kind, device=like.device)
        elif cupy := _library_of(like, "cupy", "ndarray"):
            size = cupy.dtype(own_dtype).itemsize
            with like.device:
                memory = cupy.cuda.alloc(_span(shape, strides) * size)
            self._array = cupy.ndarray(shape, own_dtype, memory, [s * size for s in strides])
        elif _library_of(like, "numpy", "ndarray") or not hasattr(like, "__array_namespace__"):
            if seen.target != "cpu":
                raise TypeError(f"out: is needed, as shapejit cannot make a {type(like).__name__}")
            self._array = _aligned_ndarray(shape, strides, own_dtype)
        else:
            self._array = seen.allocate(shape, strides, dtype)
            self._adopt = like.__array_namespace__().from_dlpack
        self.view = View.of(self._array, "out", seen.stream)

    def result(self) -> Any:
        """Once the work that fills it has been queued."""
        if self._adopt is None:
            return self._array
        self.view.wait_for_stream()  # Such a library, JAX for one, has no current stream.
        return self._adopt(self._array)
