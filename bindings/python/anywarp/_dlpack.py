"""Arrays on NVIDIA cards, which come and go through DLPack."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy
from numpy.typing import NDArray

from . import _devices, _native

Result = TypeVar("Result")

# DLPack's numbers for memory on a card and for managed memory, and for CUDA's legacy default stream.
CUDA, MANAGED = 2, 13
DEFAULT_STREAM = 1

# The cards that `auto` has given up on, and the warnings that it has given.
_failed: set[int] = set()
_warned: set[str] = set()


class CudaArray:
    """A result on an NVIDIA card. A library's `from_dlpack` takes it without a copy, and `numpy.asarray` downloads it."""

    def __init__(self, card: int, stream: int, shape: Sequence[int], dtype: str) -> None:
        self.shape, self.dtype = tuple(shape), numpy.dtype(dtype)
        self._card, self._buffer = card, _devices.card(card).native.empty(shape, dtype, stream)
        self._stream = stream
        self._written: _native.Event | None = None

    def __dlpack_device__(self) -> tuple[int, int]:
        return CUDA, self._card

    def __dlpack__(
        self,
        stream: int | None = None,
        *,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        """The consumer's stream waits for the result, unless it is given as -1. The host does not wait."""
        if copy or tuple(dl_device or self.__dlpack_device__()) != self.__dlpack_device__():
            raise BufferError("this array can only be shared, on its own card; numpy.asarray gives a copy on the host")
        if stream == -1:
            return self._buffer.export(None)
        stream = stream or DEFAULT_STREAM
        if self._written is not None:
            self._written.hold_up(stream)
        return self._buffer.export(stream)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("an array on a card cannot come to the host without a copy")
        return numpy.asarray(Place(self).download(self), dtype)

    def __repr__(self) -> str:
        return f"CudaArray(shape={self.shape}, dtype={self.dtype}, card={self._card})"


def card_of(value: Any) -> int | None:
    """The number of the card that an array is on, if it is on one."""
    if not hasattr(value, "__dlpack_device__"):
        return None
    kind, number = value.__dlpack_device__()
    return int(number) if kind in (CUDA, MANAGED) else None


class Place:
    """Where one call runs: on the card of its first array, and on the stream of that array's library."""

    # The types of floats that results can have without passing through the host.
    result_types: tuple[str, ...] = ("float32", "float16")

    def __init__(self, first: Any) -> None:
        self.number = int(first.__dlpack_device__()[1])
        # DLPack has no way to ask for it. CuPy and Numba tell it here.
        told = getattr(first, "__cuda_array_interface__", {}).get("stream") or DEFAULT_STREAM
        self.stream: int = first._stream if isinstance(first, CudaArray) else told
        self._borrowed: list[_native.CudaView] = []

    @property
    def card(self) -> _native.Card:
        return _devices.card(self.number).native

    def view(self, value: Any) -> _native.CudaView | None:
        """`None` unless it is on this card. Its library has our stream wait until it is written."""
        if card_of(value) != self.number:
            return None
        view = _native.CudaView(value.__dlpack__(stream=self.stream), False)
        if not isinstance(value, CudaArray):
            self._borrowed.append(view)
        return view

    def empty(self, shape: Sequence[int], dtype: str) -> tuple[Any, _native.CudaView]:
        """A result, whose memory reaches to the end of its last word."""
        result = CudaArray(self.number, self.stream, shape, dtype)
        return result, _native.CudaView(result.__dlpack__(self.stream), False)

    def finish(self, results: Sequence[Any]) -> None:
        """Follows the queueing of a call's work, also if that failed halfway."""
        done = self.card.mark(self.stream)
        for result in results:
            result._written = done
        # A caching allocator could give an input's memory to another stream as soon as the caller drops it.
        _devices.card(self.number).hold(self._borrowed, done)

    def upload(self, array: NDArray[Any]) -> Any:
        result, view = self.empty(array.shape, array.dtype.name)
        words = numpy.zeros(-(-array.nbytes // 4), numpy.uint32)
        numpy.ndarray(array.shape, array.dtype, words)[...] = array
        self.card.upload(words, view, self.stream)
        return result

    def download(self, value: Any) -> NDArray[Any]:
        view = _native.CudaView(value.__dlpack__(stream=self.stream), False)
        words, offset, strides = self.card.download(view, self.stream)
        # NumPy has no bfloat16, which is the upper half of a float32.
        is_brain = view.dtype == "bfloat16"
        array: NDArray[Any] = numpy.ndarray(view.shape, "uint16" if is_brain else view.dtype, words, offset, strides)
        return numpy.array(array.astype("uint32") << 16, "uint32").view("float32") if is_brain else array

    def serves(self, backend: str) -> bool:
        """Whether the caller's choice of a backend and a device leaves it to compute here."""
        named = _named(backend)
        is_free = not os.environ.get("ANYWARP_DEVICE", "").strip()
        return is_free and (named == "cuda" or (named == "auto" and self.number not in _failed))

    def attempt(self, backend: str, work: Callable[[_native.Card], Result]) -> Result | None:
        """`None` if it failed under `auto`, and the call is to pass through the host instead."""
        try:
            return work(self.card)
        except (RuntimeError, MemoryError) as error:
            if _named(backend) != "auto":
                raise
            # One that is merely too small for this call stays for others.
            if not isinstance(error, (NotImplementedError, MemoryError)):
                _failed.add(self.number)
            warning = f"arrays on card {self.number} pass through the host: {str(error).splitlines()[0]}"
            if warning not in _warned:
                _warned.add(warning)
                logging.getLogger("anywarp").warning("anywarp: %s", warning)
            return None

    def compute(
        self,
        backend: str,
        outputs: Sequence[tuple[Sequence[int], str]],
        queue: Callable[[_native.Card, list[_native.CudaView]], None],
    ) -> list[Any] | None:
        """Allocates results of these shapes and types, and attempts to `queue` the work that writes them."""
        made = [self.empty(*each) for each in outputs]
        results = [result for result, _ in made]

        def work(card: _native.Card) -> list[Any]:
            try:
                queue(card, [view for _, view in made])
            finally:
                self.finish(results)
            return results

        return self.attempt(backend, work)


def _named(backend: str) -> str:
    return (os.environ.get("ANYWARP_BACKEND", "").strip() or "auto") if backend == "auto" else backend
