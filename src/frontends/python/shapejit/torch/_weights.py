"""The constants of all compiled models: what each follows from, and when it changes.

A tensor's version misses a write through `.data`, and an inference tensor has none. So each storage
is marked copy-on-write, with no other owner. PyTorch then drops the mark, and copies nothing, when
anything asks to write there. Memory that is not PyTorch's own, such as a mapped file, takes no
mark, and is judged by its version and a few of its values.
"""

import contextlib
import ctypes
import itertools
import threading
import weakref
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._core import Weights

_SAMPLED_WORDS = 8

_is_marked = torch._C._is_cow_tensor
_lock = threading.RLock()
_serials = itertools.count()


def identity_of(tensors: Sequence[Tensor]) -> tuple[int, ...]:
    """Dynamo has guarded their types, shapes and strides."""
    return (*map(torch._C._storage_id, tensors), *map(Tensor.storage_offset, tensors))


def address_of(tensor: Tensor) -> int:
    """data_ptr() would count as a write."""
    return int(torch._C._data_address(tensor) + tensor.storage_offset() * tensor.itemsize)


def _mark(tensor: Tensor) -> None:
    with contextlib.suppress(RuntimeError), torch.no_grad():
        torch._lazy_clone(tensor)


@contextlib.contextmanager
def only_read(tensors: Sequence[Tensor]) -> Iterator[None]:
    """Around code that may ask to write to them, and is known not to."""
    marked = [*filter(_is_marked, tensors)]
    yield
    for tensor in itertools.filterfalse(_is_marked, marked):
        _mark(tensor)


class _Watch:
    """Of one storage, for as long as that lives."""

    def __init__(self, tensor: Tensor) -> None:
        self.storage = weakref.ref(tensor.untyped_storage())
        self.serial = next(_serials)
        self.recipes: dict[Any, str] = {}  # The names of those that read it, by their keys.
        self.bindings: weakref.WeakSet[Binding] = weakref.WeakSet()
        _mark(tensor)
        self.takes_mark = bool(_is_marked(tensor))
        self._stamps: dict[int, tuple[int, bytes]] = {}
        self._digest: int | None = None

    def has_changed(self, tensor: Tensor) -> bool:
        """Since it last said so."""
        if not self.takes_mark:
            offset, stamp = tensor.storage_offset(), _stamp_of(tensor)
            last, self._stamps[offset] = self._stamps.get(offset, stamp), stamp
            return last != stamp
        if _is_marked(tensor):
            return False
        # Inductor's kernels, for one, ask to write what they only read.
        before, self._digest = self._digest, None if self in _stale else _digest_of(tensor)
        _mark(tensor)
        return before is None or before != self._digest


def _stamp_of(tensor: Tensor) -> tuple[int, bytes]:
    version = 0 if tensor.is_inference() else tensor._version
    if not tensor.is_cpu:
        return version, b""
    words = (
        min(
            tensor.nbytes,
            tensor.untyped_storage().nbytes() - tensor.storage_offset() * tensor.itemsize,
        )
        // 4
    )
    memory = memoryview((ctypes.c_int32 * words).from_address(address_of(tensor)))
    # An odd step does not stay in one column.
    return version, memory[:: words // _SAMPLED_WORDS | 1].tobytes()


def _digest_of(tensor: Tensor) -> int:
    host = tensor.new_empty(0, dtype=torch.uint8).set_(tensor.untyped_storage()).cpu()
    return zlib.crc32((ctypes.c_char * len(host)).from_address(address_of(host)))


class _Source(NamedTuple):
    """A tensor, which it does not keep alive."""

    watch: _Watch
    dtype: torch.dtype
    view: tuple[Any, ...]

    def tensor(self) -> Tensor:
        storage: Any = self.watch.storage()
        return torch.empty(0, dtype=self.dtype, device=storage.device).set_(storage, *self.view)


_watches: dict[int, _Watch] = {}
_stale: set[_Watch] = set()  # They have changed, and their constants have not yet.
_names: dict[Any, str] = {}
_recipes: dict[str, tuple[Callable[..., Tensor], list[_Source]]] = {}


def _watch_of(tensor: Tensor) -> _Watch:
    key = torch._C._storage_id(tensor)
    if key not in _watches:
        _watches[key] = _Watch(tensor)
        weakref.finalize(tensor.untyped_storage(), _forget, key)
    return _watches[key]


def _forget(key: int) -> None:
    watch = _watches.pop(key)
    _stale.discard(watch)
    for binding in list(watch.bindings):
        binding.on_lost()
    for recipe, name in watch.recipes.items():
        _names.pop(recipe, None)
        _recipes.pop(name, None)


def _read(name: str, memory: memoryview) -> None:
    compute, sources = _recipes[name]
    tensors = [source.tensor() for source in sources]
    with torch.no_grad(), torch._C._DisableAutocast(), only_read(tensors):
        values = compute(*tensors)
        torch.frombuffer(memory, dtype=values.dtype).view(values.shape).copy_(values)


WEIGHTS = Weights(_read)


class Binding:
    """The weights of one call of a region. on_lost() is called when any of them is freed."""

    def __init__(self, tensors: Sequence[Tensor], on_lost: Callable[[], object]) -> None:
        self.on_lost = on_lost
        with _lock:
            self._watches = [*map(_watch_of, tensors)]
            for watch in self._watches:
                watch.bindings.add(self)
        self._all_take_marks = all(watch.takes_mark for watch in self._watches)
        self._changed_before = False

    def name_of(self, key: str, compute: Callable[..., Tensor], sources: dict[int, Tensor]) -> str:
        """Of the constant compute(*sources), where `key` tells that function from any other.

        The sources are given by their indices in this binding.
        """
        own = [
            _Source(self._watches[index], t.dtype, (t.storage_offset(), t.shape, t.stride()))
            for index, t in sources.items()
        ]
        recipe = (key, *((source.watch.serial, *source[1:]) for source in own))
        with _lock:
            name = _names.setdefault(recipe, f"weights{next(_serials)}")
            _recipes.setdefault(name, (compute, own))
            for source in own:
                source.watch.recipes[recipe] = name
        return name

    def is_fresh(self, tensors: Sequence[Tensor], device: torch.device) -> bool:
        """Brings the constants up to date, unless the weights keep changing or a capture is on."""
        is_quiet = self._all_take_marks and all(map(_is_marked, tensors))
        if is_quiet and not (_stale and _stale.intersection(self._watches)):
            self._changed_before = False
            return True
        if device.type == "cuda" and torch.cuda.is_current_stream_capturing():
            return False
        with _lock:
            changed = _look_at(tensors, self._watches)
            keeps_changing, self._changed_before = changed and self._changed_before, changed
            if not keeps_changing:
                _refresh(self._watches)
            return not keeps_changing


def _look_at(tensors: Sequence[Tensor], watches: Sequence[_Watch]) -> bool:
    pairs = zip(watches, tensors, strict=True)
    changed = {watch for watch, tensor in pairs if watch.has_changed(tensor)}
    _stale.update(changed)
    return bool(changed)


def _refresh(watches: Sequence[_Watch]) -> None:
    stale = _stale.intersection(watches)
    if not stale:
        return
    for device in {storage.device for watch in stale if (storage := watch.storage()) is not None}:
        if device.type == "cuda":
            torch.cuda.synchronize(device)  # Queued work may be reading the old values.
    WEIGHTS.refresh([name for watch in stale for name in watch.recipes.values()])
    _stale.difference_update(stale)


def refresh(tensors: Sequence[Tensor]) -> None:
    """Brings what was made of these up to date now, and not at the next call."""
    with _lock:
        plain = filter(torch._C._has_storage, tensors)
        watched = [tensor for tensor in plain if torch._C._storage_id(tensor) in _watches]
        watches = [*map(_watch_of, watched)]
        _look_at(watched, watches)
        _refresh(watches)
