import copy
import importlib

import numpy as np
import pytest

import shapejit


@pytest.fixture(autouse=True)
def cache(tmp_path):
    shapejit.configure(cache_dir=tmp_path / "cache")
    return tmp_path / "cache"


@pytest.fixture
def inference():
    """For a test of the backend: no earlier test's graphs, no gradients, and strict f32."""
    torch = importlib.import_module("torch")
    torch.compiler.reset()
    torch.manual_seed(5)
    with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


@pytest.fixture
def random():
    generator = np.random.default_rng(7)

    def draw(*shape, dtype=np.float32):
        if np.issubdtype(dtype, np.integer):
            limits = np.iinfo(dtype)
            return generator.integers(limits.min, limits.max, shape, dtype, endpoint=True)
        return generator.uniform(-1, 1, shape).astype(dtype)

    return draw


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not importlib.import_module("torch").cuda.is_available():
        pytest.skip("PyTorch has no GPU here")
    return request.param


@pytest.fixture(params=["cpu", "cuda"])
def target(request):
    """Like `device`, for tests that need no PyTorch."""
    shapejit = importlib.import_module("shapejit")
    try:
        shapejit.compile("elementwise shape=1", request.param)
    except shapejit.TargetUnavailable as error:
        pytest.skip(str(error))
    return request.param


@pytest.fixture(params=["backend", "optimize"])
def capture(request):
    """Each gives a fast copy of a model."""
    if request.param == "optimize":
        return importlib.import_module("shapejit.torch").optimize
    compiled = importlib.import_module("backend_support").compiled
    return lambda model, *example: compiled(copy.deepcopy(model))
