"""Calls on CUDA tensors. None of torch's own kernels runs, so they also work where torch has none for the card."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined]

from .. import _native
from .._dlpack import DEFAULT_STREAM, Place


class TorchPlace(Place):
    """Like one of torch's own operations, it runs on the current stream and gets its results from torch's allocator. That
    reuses memory only in the stream's order, so tensors need not be held."""

    result_types = ("float32", "float16", "bfloat16")

    def __init__(self, first: Tensor) -> None:
        self._device, self._borrowed = first.device, []
        self.number = first.device.index
        self.stream = torch.cuda.current_stream(first.device).cuda_stream or DEFAULT_STREAM

    def view(self, value: Any) -> _native.CudaView | None:
        if not isinstance(value, Tensor):
            return super().view(value)
        return _view(value.detach().resolve_neg()) if value.device == self._device else None

    def empty(self, shape: Sequence[int], dtype: str) -> tuple[Tensor, _native.CudaView]:
        # Shrinking keeps the memory. A slice would be a view, which autograd would not let the caller write to.
        padded = torch.empty(-(-torch.Size(shape).numel() // 4) * 4, dtype=getattr(torch, dtype), device=self._device)
        return padded.resize_(list(shape)), _view(padded)

    def finish(self, results: Sequence[Any]) -> None:
        if self._borrowed:
            super().finish([])

    def upload(self, array: NDArray[Any]) -> Tensor:
        return torch.from_numpy(array).to(self._device)


def _view(tensor: Tensor) -> _native.CudaView:
    is_boolean = tensor.dtype is torch.bool
    return _native.CudaView(to_dlpack(tensor.view(torch.uint8) if is_boolean else tensor), is_boolean)
