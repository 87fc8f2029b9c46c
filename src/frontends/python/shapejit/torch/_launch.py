"""Calls a compiled graph on PyTorch's tensors."""

import threading
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._core import CompiledGraph
from .._graph import GPU_ALIGNMENT
from ._weights import address_of

Output = tuple[list[int], list[int], torch.dtype]

_of_thread = threading.local()


def _host_workspace(size: int) -> Tensor:
    """A thread keeps its largest, as new pages at each call can cost a tenth of a small network."""
    if len(getattr(_of_thread, "workspace", ())) < max(size, 1):
        _of_thread.workspace = torch.empty(max(size, 1), dtype=torch.uint8, device="cpu")
    return _of_thread.workspace


class Launch:
    """For one set of shapes. `orders` has the order in memory of each input's axes."""

    def __init__(
        self,
        handle: CompiledGraph,
        device: torch.device,
        orders: Sequence[Sequence[int]],
        outputs: Sequence[Output],
    ) -> None:
        self._handle = handle
        self._device = device
        self._orders = [None if list(order) == sorted(order) else order for order in orders]
        self._outputs = outputs
        self._workspace_size = handle.workspace_size
        self._on_gpu = device.type == "cuda"

    def _dense(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        tensors = []
        for tensor, order in zip(inputs, self._orders, strict=True):
            tensor = (tensor if order is None else tensor.permute(order)).contiguous()
            is_aligned = not self._on_gpu or address_of(tensor) % GPU_ALIGNMENT == 0
            tensors.append(tensor if is_aligned else tensor.clone())
        return tensors

    def _new_outputs(self) -> list[Tensor]:
        return [
            torch.empty_strided(shape, strides, dtype=dtype, device=self._device)
            for shape, strides, dtype in self._outputs
        ]

    def _run(self, dense: Sequence[Tensor]) -> list[Tensor]:
        outputs = self._new_outputs()
        if self._on_gpu:
            workspace = torch.empty(self._workspace_size, dtype=torch.uint8, device=self._device)
            stream = torch._C._cuda_getCurrentRawStream(self._device.index)
        else:
            workspace, stream = _host_workspace(self._workspace_size), 0
        addresses = [*map(address_of, dense)], [*map(Tensor.data_ptr, outputs)]
        self._handle.run(*addresses, workspace.data_ptr(), stream)
        return outputs

    def __call__(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        return self._run(self._dense(inputs))

    def profile(self, inputs: Sequence[Tensor]) -> list[tuple[str, str, str, float]]:
        dense, outputs = self._dense(inputs), self._new_outputs()
        if self._on_gpu:
            torch.cuda.synchronize(self._device)
        return self._handle.profile([*map(address_of, dense)], [*map(address_of, outputs)])


class Replay(Launch):
    """Through a CUDA graph for each stream. It copies the outputs, and all inputs but weights."""

    def __init__(
        self,
        handle: CompiledGraph,
        device: torch.device,
        orders: Sequence[Sequence[int]],
        outputs: Sequence[Output],
        is_weight: Sequence[bool],
    ) -> None:
        super().__init__(handle, device, orders, outputs)
        self._is_weight = is_weight
        self._captured: dict[int, Any] = {}
        self._lock = threading.Lock()

    def __call__(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        dense = self._dense(inputs)
        if torch.cuda.is_current_stream_capturing():
            return self._run(dense)
        pairs = list(zip(dense, self._is_weight, strict=True))
        addresses = [address_of(tensor) for tensor, is_weight in pairs if is_weight]
        stream = torch._C._cuda_getCurrentRawStream(self._device.index)
        with self._lock:
            if self._captured.get(stream, [None])[0] != addresses:
                self._captured[stream] = (addresses, *self._capture(pairs))
            _, graph, own_inputs, own_outputs = self._captured[stream]
            for own, (given, is_weight) in zip(own_inputs, pairs, strict=True):
                if not is_weight:
                    own.copy_(given)
            graph.replay()
            return [output.clone() for output in own_outputs]

    def _capture(self, pairs: Sequence[tuple[Tensor, bool]]) -> tuple[Any, ...]:
        graph = torch.cuda.CUDAGraph()
        with torch.inference_mode(False), torch.no_grad(), torch.cuda.device(self._device):
            inputs = [t if is_weight else torch.empty_like(t) for t, is_weight in pairs]
            with torch.cuda.graph(
                graph, stream=torch.cuda.Stream(), capture_error_mode="thread_local"
            ):
                outputs = self._run(inputs)
        return (
            graph,
            [None if is_weight else t for t, (_, is_weight) in zip(inputs, pairs, strict=True)],
            outputs,
        )
