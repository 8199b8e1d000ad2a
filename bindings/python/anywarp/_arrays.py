"""Whatever callers give, as the arrays that the native half takes."""

from __future__ import annotations

import sys
from typing import Any

import numpy
from numpy.typing import NDArray

from ._dlpack import Place, card_of

Floats = NDArray[numpy.float32]


def is_tensor(value: object) -> bool:
    """Nothing is a tensor unless the caller has imported torch."""
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def place_of(value: Any) -> Place | None:
    """`None` unless it is on an NVIDIA card."""
    if isinstance(value, numpy.ndarray):
        return None
    if not is_tensor(value):
        return None if card_of(value) is None else Place(value)
    # Builds for AMD's cards call their devices the same.
    if value.device.type != "cuda" or sys.modules["torch"].version.hip:
        return None
    from .torch._cuda import TorchPlace

    return TorchPlace(value)


def on_host(value: Any) -> NDArray[Any]:
    """Shares the memory where it can. An array on a GPU is copied, which waits for the stream that made it."""
    if isinstance(value, numpy.ndarray):
        pass
    elif is_tensor(value):
        value = value.detach() if value.device.type == "cpu" else value.detach().cpu()
        # NumPy has no bfloat16.
        value = (value.float() if value.is_floating_point() else value).numpy()
    elif card_of(value) is not None:
        value = Place(value).download(value)
    array: NDArray[Any] = numpy.asarray(value)
    if array.dtype.kind not in "fiub" and array.dtype.name != "bfloat16":
        raise TypeError(
            f"expected an array or a tensor of real numbers, but got {type(value).__name__} of {array.dtype}"
        )
    return array


def packed(array: NDArray[Any], dtype: type) -> NDArray[Any]:
    array = numpy.asarray(array, dtype, order="C")
    return array if array.flags.aligned else array.copy()


def floats(value: Any) -> Floats:
    return packed(on_host(value), numpy.float32)
