"""Remembers the weights that one-shot calls packed on the CPU.

It checks every byte before it reuses them.
"""

import math
import os
import threading
from collections import OrderedDict
from typing import NamedTuple

from ._core import Kernel, Packed, View
from ._lines import Shape

_LIMIT_BYTES = 256 << 20
_OVERHEAD_BYTES = 512

_Key = tuple[int, Shape, Shape]  # The weights' address, shape and strides.


class _Kept(NamedTuple):
    """Kernels for many sizes of image share a few packed forms."""

    content: bytes
    forms: tuple[Packed, ...]

    def nbytes(self) -> int:
        return len(self.content) + sum(form.nbytes + _OVERHEAD_BYTES for form in self.forms)


class _Recent:
    """Drops the least recently used weights once all of them pass the limit."""

    def __init__(self) -> None:
        self.clear()
        os.register_at_fork(after_in_child=self.clear)  # Another thread may have held the lock.

    def clear(self) -> None:
        self._lock = threading.Lock()
        self._kept: OrderedDict[_Key, _Kept] = OrderedDict()
        self._bytes = 0

    def get(self, key: _Key) -> _Kept | None:
        with self._lock:
            if key in self._kept:
                self._kept.move_to_end(key)
            return self._kept.get(key)

    def put(self, key: _Key, kept: _Kept) -> None:
        with self._lock:
            if old := self._kept.pop(key, None):
                self._bytes -= old.nbytes()
            if kept.nbytes() > _LIMIT_BYTES:
                return
            self._kept[key] = kept
            self._bytes += kept.nbytes()
            while self._bytes > _LIMIT_BYTES:
                self._bytes -= self._kept.popitem(last=False)[1].nbytes()


_recent = _Recent()


def packed(kernel: Kernel, weights: View) -> Packed:
    if math.prod(weights.shape) * weights.itemsize + kernel._packed_size > _LIMIT_BYTES:
        return kernel.pack(weights)
    key = (weights.address, weights.shape, weights.strides)
    kept = _recent.get(key)
    if kept is None or not weights.holds(kept.content):
        kept = _Kept(weights.content(), ())
    for form in kept.forms:
        if kernel.accepts(form):
            return form
    form = kernel.pack(weights)
    if form.nbytes:  # A kernel with nothing to do packs nothing.
        _recent.put(key, _Kept(kept.content, (*kept.forms, form)))
    return form
