"""Remembers the weights that one-shot calls packed, and checks every byte before it reuses them."""

from collections import OrderedDict

from ._core import Kernel, Packed, View

_LIMIT_BYTES = 256 << 20

# Each step on it is atomic, and a race at worst packs twice.
_recent: OrderedDict[tuple[str, int], tuple[bytes, Packed]] = OrderedDict()


def packed(kernel: Kernel, line: str, weights: View) -> Packed:
    if weights.target != "cpu":
        return kernel.pack(weights)  # To compare would take the same copy to the host.
    key = (line, weights.address)
    kept = _recent.pop(key, None)
    if kept and kernel.accepts(kept[1]) and weights.holds(kept[0]):
        _recent[key] = kept
        return kept[1]
    _recent[key] = kept = (weights.content(), kernel.pack(weights))
    total = 0
    for other, (content, pack) in reversed(_recent.copy().items()):
        total += len(content) + pack.nbytes + 512
        if total > _LIMIT_BYTES:
            _recent.pop(other, None)
    return kept[1]
