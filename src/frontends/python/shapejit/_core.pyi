from collections.abc import Callable, Sequence
from os import PathLike
from typing import Any, Literal, overload

from ._quantization import Quantization

version: str
DTYPES: dict[str, str]
"""From the name that an array library has for a type to its name in a line."""

class Packed:
    """Weights in the order that a kernel reads them. It keeps no reference to their source."""

    @property
    def nbytes(self) -> int: ...

class Kernel:
    """The code for one problem on one target. Immutable, and callable from many threads."""

    def __call__(
        self,
        x: Any,
        w: Any = None,
        /,
        bias: Any = None,
        *,
        residual: Any = None,
        quantization: Quantization | None = None,
        operands: dict[str, Any] | None = None,
        out: Any = None,
        stream: int | None = None,
    ) -> Any:
        """Runs the problem into `out`, or into a new array of x's kind, and returns that.

        The first two are x and w, a gemm's a and b, or a gradient's dy and w, or x and dy.
        `operands` has those of the problem's expression. A run-time extent is taken from x.
        """

    def pack(self, w: Any, *, stream: int | None = None) -> Packed:
        """Packs a convolution's w, or the b of a gemm with prepack=b or ab."""

    def _pack_into(self, memory: Any, w: Any) -> Packed:
        """Queues the packing into an array of _packed_size bytes, which it does not keep alive."""

    @property
    def _packed_size(self) -> int: ...
    def pack_a(self, a: Any, *, stream: int | None = None) -> Packed:
        """Packs the a of a gemm with prepack=a or ab."""

    def repack(self, packed: Packed, source: Any, *, stream: int | None = None) -> None:
        """Packs new values into the same memory, so that captured graphs use them too."""

    def accepts(self, packed: Packed) -> bool:
        """Whether this kernel can use what another one packed."""

    @property
    def problem(self) -> str:
        """The normalized line."""

    @property
    def target(self) -> str: ...
    @property
    def plan(self) -> str: ...
    @property
    def origin(self) -> Literal["compiled", "memory", "disk", "emitted"]:
        """Where its code came from."""

    @property
    def is_tuned(self) -> bool: ...
    @property
    def is_generic(self) -> bool: ...

class View:
    """An array's memory, which it keeps alive. Strides and offsets count elements."""

    @staticmethod
    def of(array: object, name: str, stream: int | None = None) -> View: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def strides(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> str: ...
    @property
    def itemsize(self) -> int: ...
    @property
    def address(self) -> int: ...
    @property
    def target(self) -> str: ...
    @property
    def stream(self) -> int: ...
    @property
    def read_only(self) -> bool: ...
    def overlaps(self, other: View) -> bool:
        """Whether they may share memory."""

    def restrided(self, shape: Sequence[int], strides: Sequence[int], offset: int = 0) -> View:
        """Unchecked."""

    def content(self) -> bytes:
        """Of a dense CPU array, as is holds()."""

    def holds(self, content: bytes) -> bool: ...
    def allocate(self, shape: Sequence[int], strides: Sequence[int], dtype: str) -> object:
        """A new array on the same device, which has only the DLPack methods."""

    def wait_for_stream(self) -> None: ...

class Runtime:
    def __init__(
        self,
        cache_dir: str | PathLike[str] | None = None,
        cache_path: Sequence[str | PathLike[str]] | None = None,
        fail_on_miss: bool | None = None,
        threads: int | None = None,
    ) -> None: ...
    def compile(self, line: str, target: str, wait: bool) -> Kernel: ...
    def find_or_compile(self, line: str, target: str) -> Kernel: ...
    def tune(self, line: str, target: str, seconds: float) -> Kernel: ...
    def counters(self) -> dict[str, int]: ...

def normalized_line(line: str) -> str: ...
def operands_of(line: str) -> list[tuple[str, str, tuple[int, ...], tuple[int, ...]]]:
    """The name, type, shape and strides of each."""

def with_epilogue(line: str, expression: str, operands: str) -> str: ...

class CompiledGraph:
    def run(
        self, inputs: Sequence[int], outputs: Sequence[int], workspace: int, stream: int
    ) -> None:
        """Takes addresses, and cannot check what lies there."""

    def profile(
        self, inputs: Sequence[int], outputs: Sequence[int]
    ) -> list[tuple[str, str, str, float]]:
        """Each kernel's nodes, problem, plan and seconds."""

    def at(self, extent: int) -> CompiledGraph: ...
    @property
    def inputs(self) -> list[tuple[str, str, tuple[int, ...], tuple[int, ...]]]: ...
    @property
    def outputs(self) -> list[tuple[str, str, tuple[int, ...], tuple[int, ...]]]: ...
    @property
    def workspace_size(self) -> int: ...
    @property
    def target(self) -> str: ...

class Weights:
    def __init__(self, read: Callable[[str, memoryview], None]) -> None: ...
    def refresh(self, names: Sequence[str]) -> None: ...

class Graph:
    @overload
    def __init__(self) -> None: ...
    @overload
    def __init__(self, statements: str, weights: Weights) -> None: ...
    def add(self, statements: str) -> None: ...
    def constant(self, name: str, dense: View, dtype: str) -> None: ...
    def text(self) -> str: ...
    def kernels(self, target: str, fuse: bool) -> list[tuple[str, str]]: ...
    def compile(self, runtime: Runtime, target: str, fuse: bool) -> CompiledGraph: ...
