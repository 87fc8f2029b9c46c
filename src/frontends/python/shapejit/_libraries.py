"""Libraries that other packages bring, loaded so that ours finds them."""

import ctypes
import functools
import importlib.util
import sys
from pathlib import Path


def share_openmp() -> None:
    """Loads PyTorch's OpenMP, as the threads of a second one would spin against it."""
    torch = importlib.util.find_spec("torch")
    if torch is None or torch.origin is None:
        return
    of_pip = Path(torch.origin).parent.glob("lib/libgomp*.so*")
    of_conda = Path(sys.prefix).glob("lib/libgomp.so.1")
    for library in [*of_pip, *of_conda][:1]:
        ctypes.CDLL(str(library), ctypes.RTLD_GLOBAL)


@functools.cache
def load_nvrtc() -> str | None:
    """The path of the NVRTC that cuda-pathfinder finds. NVIDIA's wheels are on no search path."""
    try:
        from cuda import pathfinder
    except ImportError:
        return None
    try:
        path: str | None = pathfinder.load_nvidia_dynamic_lib("nvrtc").abs_path
    except pathfinder.DynamicLibNotFoundError:
        return None
    return path


share_openmp()
