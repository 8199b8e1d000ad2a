"""A small array library on the stand-in for NVIDIA's driver, which speaks DLPack as CuPy does.

The stand-in runs a stream's work only when something waits for it, and faults on freed memory. So a missing wait gives NaN,
and an array that is freed too early gives an error.
"""

from __future__ import annotations

import contextlib
import ctypes
from collections.abc import Callable, Iterator
from ctypes import POINTER, byref, c_char_p, c_int32, c_int64, c_size_t, c_uint8, c_uint16, c_uint64, c_void_p
from typing import Any

import numpy
from numpy.typing import NDArray

driver = ctypes.CDLL("libcuda.so.1")
driver.stand_in_calls.restype = driver.stand_in_queued.restype = c_size_t
assert driver.cuInit(0) == 0

CODES = {"i": 0, "u": 1, "f": 2, "c": 5, "b": 6}
UNUSED, USED = b"dltensor", b"used_dltensor"
Callback = ctypes.CFUNCTYPE(None, c_void_p)


class Managed(ctypes.Structure):
    _fields_ = (
        *(("data", c_uint64), ("device_type", c_int32), ("device_id", c_int32), ("ndim", c_int32)),
        *(("code", c_uint8), ("bits", c_uint8), ("lanes", c_uint16)),
        *(("shape", POINTER(c_int64)), ("strides", POINTER(c_int64)), ("byte_offset", c_uint64)),
        *(("manager_ctx", c_void_p), ("deleter", Callback)),
    )


def _python(name: str, *types: Any) -> Any:
    return ctypes.PYFUNCTYPE(*types)((name, ctypes.pythonapi))


def tensor_in(capsule: object) -> Managed:
    return Managed.from_address(_python("PyCapsule_GetPointer", c_void_p, ctypes.py_object, c_char_p)(capsule, UNUSED))


def call(name: str, *arguments: Any) -> None:
    assert getattr(driver, name)(*(c_uint64(each) if isinstance(each, int) else each for each in arguments)) == 0, name


def make(name: str, *arguments: Any) -> int:
    made = c_uint64()
    call(name, byref(made), *arguments)
    return made.value


@contextlib.contextmanager
def on(card: int) -> Iterator[None]:
    call("cuCtxPushCurrent_v2", make("cuDevicePrimaryCtxRetain", card))
    try:
        yield
    finally:
        make("cuCtxPopCurrent_v2")


def new_stream(card: int = 0) -> int:
    with on(card):
        return make("cuStreamCreate", 1)


def queued(stream: int) -> int:
    with on(0):
        return int(driver.stand_in_queued(c_void_p(stream)))


def calls(work: Callable[[], Any]) -> tuple[Any, dict[str, int]]:
    """What `work` gives, and how often it did what takes time on a card, besides making and freeing arrays of this library."""
    functions = {
        "uploads": b"cuMemcpyHtoDAsync_v2",
        "downloads": b"cuMemcpyDtoHAsync_v2",
        "copies": b"cuMemcpyDtoDAsync_v2",
        "allocations": b"cuMemAlloc_v2",
        "frees": b"cuMemFree_v2",
        "synchronizations": b"cuCtxSynchronize",
        "waits": b"cuEventElapsedTime",
        "launches": b"cuLaunchKernel",
    }

    def count() -> dict[str, int]:
        own = {"allocations": Memory.made, "uploads": Memory.made, "frees": Memory.freed}
        return {what: driver.stand_in_calls(name) - own.get(what, 0) for what, name in functions.items()}

    before, result = count(), work()
    return result, {what: after - before[what] for what, after in count().items() if after > before[what]}


class Memory:
    """Its content is there once `stream` has run. Freeing it waits for no other stream."""

    made = freed = 0

    def __init__(self, content: bytes, card: int, stream: int) -> None:
        self.card, self.bytes = card, max(4, -(-len(content) // 4) * 4)
        with on(card):
            self.address = make("cuMemAlloc_v2", self.bytes)
            call("cuMemcpyHtoDAsync_v2", self.address, content.ljust(self.bytes), self.bytes, stream)
            self._written = make("cuEventCreate", 0)
            call("cuEventRecord", self._written, stream)
        Memory.made += 1

    def __del__(self) -> None:
        Memory.freed += 1
        with on(self.card):
            driver.cuEventQuery(c_void_p(self._written))
            call("cuEventDestroy_v2", self._written)
            call("cuMemFree_v2", self.address)


def download(address: int, size: int, card: int, stream: int) -> bytes:
    content = ctypes.create_string_buffer(-(-size // 4) * 4)
    with on(card):
        if size:
            call("cuMemcpyDtoHAsync_v2", content, address, len(content), stream)
    return content.raw[:size]


# What each capsule keeps alive, by the address of its tensor.
_exported: dict[int, object] = {}


@Callback
def _destroy(capsule: int) -> None:
    del _exported[_python("PyCapsule_GetPointer", c_void_p, c_void_p, c_char_p)(capsule, UNUSED)]


# Capsules that anywarp still holds are freed at exit, in no order, so their destructor must outlive this module.
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_destroy))


class Array:
    """`take` makes a view of `whole`, with NumPy. It does not tell which stream it is on."""

    def __init__(
        self,
        whole: NDArray[Any],
        take: Callable[[NDArray[Any]], NDArray[Any]] = lambda whole: whole,
        *,
        card: int = 0,
        stream: int = 1,
    ) -> None:
        self.host, self.memory, self.stream = take(whole), Memory(whole.tobytes(), card, stream), stream
        self._offset = self.host.ctypes.data - whole.ctypes.data if self.host.size else 0
        self.consumers: list[int] = []

    def __dlpack_device__(self) -> tuple[int, int]:
        return 2, self.memory.card

    def __dlpack__(self, *, stream: int) -> object:
        self.consumers.append(stream)
        if stream != self.stream:
            with on(self.memory.card):
                event = make("cuEventCreate", 0)
                call("cuEventRecord", event, self.stream)
                call("cuStreamWaitEvent", stream, event, 0)
                call("cuEventDestroy_v2", event)
        host, numbers = self.host, c_int64 * self.host.ndim
        kind = (CODES[host.dtype.kind], 8 * host.itemsize, 1)
        sizes = numbers(*host.shape), numbers(*(step // host.itemsize for step in host.strides))
        tensor = Managed(self.memory.address, *self.__dlpack_device__(), host.ndim, *kind, *sizes, self._offset)
        _exported[ctypes.addressof(tensor)] = tensor, sizes, self.memory
        new = _python("PyCapsule_New", ctypes.py_object, c_void_p, c_char_p, Callback)
        return new(ctypes.addressof(tensor), UNUSED, _destroy)


class Telling(Array):
    """It tells its stream, as CuPy's arrays do."""

    @property
    def __cuda_array_interface__(self) -> dict[str, int]:
        return {"stream": self.stream}


def read(array: Any, stream: int = 1) -> NDArray[Any]:
    """Takes an array over as `from_dlpack` would, and downloads it on `stream`."""
    capsule = array.__dlpack__(stream=stream, max_version=(1, 0))
    tensor = tensor_in(capsule)
    _python("PyCapsule_SetName", ctypes.c_int, ctypes.py_object, c_char_p)(capsule, USED)
    assert (tensor.device_type, tensor.device_id) == array.__dlpack_device__()
    kind = next(kind for kind, code in CODES.items() if code == tensor.code)
    shape, dtype = tensor.shape[: tensor.ndim], numpy.dtype(f"{kind}{tensor.bits // 8}")
    content = download(tensor.data, int(numpy.prod(shape)) * dtype.itemsize, tensor.device_id, stream)
    strides = [step * dtype.itemsize for step in tensor.strides[: tensor.ndim]]
    tensor.deleter(ctypes.addressof(tensor))
    return numpy.ndarray(shape, dtype, content, tensor.byte_offset, strides)
