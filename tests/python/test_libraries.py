import array
import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn import functional

import shapejit


class OnlyDlpack:
    """A producer from before DLPack had versions."""

    def __init__(self, source):
        self.source = source

    def __dlpack__(self, stream=None):
        return self.source.__dlpack__()

    def __dlpack_device__(self):
        return self.source.__dlpack_device__()


class VersionedDlpack(OnlyDlpack):
    def __dlpack__(self, **options):
        return self.source.__dlpack__(**options)


@pytest.mark.parametrize("wrap", [OnlyDlpack, VersionedDlpack, memoryview, torch.from_numpy])
def test_each_protocol_shares_memory(random, wrap):
    a, b, out = random(5, 9)[:, 1:8], random(3, 7).T, np.zeros((5, 3), np.float32)
    shapejit.matmul(wrap(a), wrap(b), out=wrap(out))
    np.testing.assert_allclose(out, a @ b, atol=1e-5)


def test_dlpack_says_what_is_read_only(random):
    out = np.broadcast_to(random(1), (1,))
    with pytest.raises(ValueError, match="read-only"):
        shapejit.transpose(random(1), out=VersionedDlpack(out))


def test_an_object_with_no_library_gives_an_ndarray():
    assert shapejit.matmul(array.array("d", [1, 2]), array.array("d", [3, 4])) == np.array(11.0)


def test_torch_tensors(random, device):
    x, w = (torch.tensor(a, device=device) for a in (random(2, 8, 6, 6), random(8, 8, 3, 3)))
    shifted = torch.cat([x.new_zeros(1), x.flatten()])[1:].view_as(x)
    expected = functional.conv2d(x.double(), w.double()).float()
    for view in (x, shifted, x.contiguous(memory_format=torch.channels_last)):
        y = shapejit.conv2d(view, torch.nn.Parameter(w))
        torch.testing.assert_close(y, expected, atol=1e-4, rtol=0)
    assert y.is_contiguous(memory_format=torch.channels_last)
    halves = x.bfloat16()
    assert torch.equal(shapejit.transpose(halves, (3, 1, 0, 2)), halves.permute(3, 1, 0, 2))


def test_tensors_whose_memory_is_not_their_value_are_refused():
    conjugate = torch.ones(2, 2, dtype=torch.complex64).conj()
    for tensor in (conjugate, conjugate.imag):
        with pytest.raises(ValueError, match="resolve_conj"):
            shapejit.transpose(tensor)
    freed = torch.ones(64, 64)[1:]
    freed.untyped_storage().resize_(0)
    for tensor in (torch.eye(2).to_sparse(), torch.eye(2, device="meta"), freed):
        with pytest.raises(TypeError, match="no strided memory"):
            shapejit.transpose(tensor)


def test_autograd_sees_a_write_to_out():
    y = torch.ones(2, 2, requires_grad=True).exp()
    shapejit.transpose(torch.ones(2, 2), out=y)
    with pytest.raises(RuntimeError, match="inplace operation"):
        y.sum().backward()


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_a_call_takes_its_turn_on_torchs_stream(device):
    a, b = torch.zeros(64, 64, device=device), torch.eye(64, device=device)
    shapejit.matmul(a, b)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)
        a += 1
        assert shapejit.matmul(a, b).eq(1).all()
    with pytest.raises(ValueError, match="b: is on cpu, not cuda:0"):
        shapejit.matmul(a, b.cpu())


def test_cupy_arrays(random):
    cupy = pytest.importorskip("cupy")
    a, b = random(6, 9), random(4, 9)
    with cupy.cuda.Stream(non_blocking=True):
        got = shapejit.matmul(cupy.asarray(a), cupy.asarray(b).T)
        np.testing.assert_allclose(got.get(), a @ b.T, atol=1e-5)


def test_jax_arrays(random):
    jnp = pytest.importorskip("jax.numpy")
    x, w = random(2, 3, 6, 6), random(4, 3, 3, 3)
    given = jnp.asarray(x)
    y = shapejit.conv2d(given, jnp.asarray(w))
    assert (type(y), y.device) == (type(given), given.device)
    np.testing.assert_allclose(y, shapejit.conv2d(x, w), atol=1e-5)
    halves = given.astype(jnp.bfloat16)
    assert jnp.array_equal(shapejit.transpose(halves), halves.T)
    with pytest.raises(ValueError, match="read-only"):
        shapejit.transpose(given, out=given.T)


def test_an_output_that_dlpack_copies_is_refused():
    class Copying:
        def __dlpack_device__(self):
            return 1, 0

        def __dlpack__(self, **options):
            return np.zeros((2, 2)).__dlpack__(**options, copy=True)

    with pytest.raises(ValueError, match="read-only"):
        shapejit.matmul(np.eye(2), np.eye(2), out=Copying())


def test_a_buffer_of_pointers_to_rows_is_refused():
    buffers = pytest.importorskip("_testbuffer")
    rows = buffers.ndarray([1.0, 2, 3, 4], shape=[2, 2], format="d", flags=buffers.ND_PIL)
    with pytest.raises(TypeError, match="behind pointers"):
        shapejit.matmul(rows, np.eye(2))


def test_records_are_transposed_whatever_their_names():
    x = np.arange(6, dtype="f4").view([("Offset", "f4")]).reshape(2, 3)
    np.testing.assert_array_equal(shapejit.transpose(x), x.T)


USES = {
    "torch": "import torch; assert torch.ones(99, 99).mm(torch.ones(99, 99))[0, 0] == 99",
    "triton": "import triton._C.libtriton as t; t.llvm.init_targets()",
    "llvmlite": "import llvmlite.binding as b; b.initialize_native_target();"
    "b.initialize_native_asmprinter(); machine = b.Target.from_default_triple()"
    ".create_target_machine(); assert machine.emit_object(b.parse_assembly("
    "'define i32 @f() { ret i32 1 }'))",
}


@pytest.mark.parametrize("first", [True, False])
@pytest.mark.parametrize("library", USES)
def test_works_beside_another_llvm_or_openmp(library, first):
    if importlib.util.find_spec(library) is None:
        pytest.skip(f"{library} is not installed")
    ours = (
        "import shapejit, numpy; shapejit.configure(cache_dir=''); x = numpy.eye(600, 700);"
        "assert (shapejit.transpose(x) == x.T).all() and shapejit.counters()['compiled'] == 1"
    )
    steps = [ours, USES[library], ours] if first else [USES[library], ours, USES[library]]
    subprocess.run([sys.executable, "-c", "\n".join(steps)], check=True)


@pytest.mark.parametrize("order", [1, -1])
def test_pytorch_and_we_have_one_pool_of_threads(order):
    uses = [
        "import torch; torch.ones(2**22).exp()",
        "import shapejit; shapejit.matmul(*[numpy.eye(600)] * 2)",
    ]
    first, second = uses[::order]
    program = f"""
import numpy, os
def threads(): return set(os.listdir("/proc/self/task"))
alone = threads()
{first}
pool = threads()
{second}
assert threads() == pool > alone
"""
    environment = os.environ | {"OMP_NUM_THREADS": "2", "MKL_DYNAMIC": "false"}
    subprocess.run([sys.executable, "-c", program], check=True, env=environment)


def test_the_command_and_an_import_of_nothing_else():
    code = "import shapejit, sys; assert not {'numpy', 'torch', 'onnx'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", code], check=True)
    info = subprocess.check_output([sys.executable, "-m", "shapejit", "info"], text=True)
    assert shapejit.__version__ in info


def test_the_manuals_examples_run():
    docs = Path(__file__).parents[2] / "docs"
    manual = (docs / "python.md").read_text() + (docs / "pytorch.md").read_text()
    names = {}
    exec("".join(re.findall(r"```python\n(.*?)```", manual, re.S)), names)
    assert names["y"].shape == (1, 8, 30, 30) and names["fast"].skipped == {}


def test_masked_elements_are_refused(random):
    x = np.ma.masked_greater(random(4, 4), 0)
    with pytest.raises(ValueError, match="b: has masked elements"):
        shapejit.matmul(x.data, x)
    with pytest.raises(ValueError, match="out: has masked elements"):
        shapejit.compile("transpose shape=4x4")(random(4, 4), out=x)
    np.testing.assert_array_equal(shapejit.transpose(np.ma.array(x.data)), x.data.T)


def test_a_type_with_no_arithmetic_is_named(random):
    x = random(4, 4)
    with pytest.raises(TypeError, match="no arithmetic on .*byte-swapped float32"):
        shapejit.matmul(x.astype(">f4"), x)
    with pytest.raises(TypeError, match="b: expected float32, got .*byte-swapped float32"):
        shapejit.matmul(x, x.astype(">f4"))
    with pytest.raises(TypeError, match=r"no arithmetic on datetime64\[s\]"):
        shapejit.matmul(x.astype("M8[s]"), x)


@pytest.mark.parametrize(
    "call",
    [
        "shapejit.matmul(x, x)",
        "kernel(small, small)",
        "shapejit.conv2d(x[None, None], small[None, None])",
        "shapejit.compile(f'transpose shape=9x{next(sizes)}')",
    ],
)
def test_python_exits_while_daemon_threads_are_in_calls(call):
    program = f"""
import itertools, threading, time, numpy, shapejit
shapejit.configure(cache_dir="")
x, small = numpy.ones((300, 300), "f"), numpy.ones((4, 4), "f")
kernel, sizes = shapejit.compile("gemm m=4 n=4 k=4"), itertools.count(2)
def work():
    while True:
        {call}
for _ in range(3):
    threading.Thread(target=work, daemon=True).start()
time.sleep(0.3)
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=60)
    assert (result.returncode, result.stderr) == (0, b"")
