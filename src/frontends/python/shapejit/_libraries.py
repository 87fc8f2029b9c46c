"""Libraries that other packages bring, loaded so that ours finds them."""

import ctypes
import functools
import importlib.util
from pathlib import Path


def share_openmp() -> None:
    """Loads PyTorch's OpenMP, as the threads of a second one would spin against it."""
    torch = importlib.util.find_spec("torch")
    if torch is None or torch.origin is None:
        return
    folder = Path(torch.origin).parent
    of_pip, of_conda = folder.glob("lib/libgomp*.so*"), folder / "../../../libgomp.so.1"
    if (library := next(of_pip, of_conda)).exists():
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
