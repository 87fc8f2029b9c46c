import numpy as np


def scattered(generator, array):
    """The same shape, with its axes stored in any order, spread out, reversed or broadcast."""
    order = generator.permutation(array.ndim)
    steps = generator.choice([1, 1, 1, 1, 2, -1], array.ndim)
    spare = generator.integers(0, 2, array.ndim)
    shape = (np.array(array.shape) + spare) * abs(steps)
    view = generator.uniform(-1, 1, shape[order]).astype(array.dtype).transpose(np.argsort(order))
    return view[tuple(slice(None, None, step) for step in steps)][tuple(map(slice, array.shape))]
