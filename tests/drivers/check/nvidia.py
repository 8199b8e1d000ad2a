"""NVRTC and a CUDA driver, through ctypes."""

import ctypes
import struct
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint64, c_void_p
from pathlib import Path


class DriverError(Exception):
    pass


def compile_to_ptx(library: Path, source: str, architecture: int = 52) -> str:
    ctypes.CDLL(str(next(library.parent.glob("libnvrtc-builtins.so*"))))
    nvrtc, program, size = ctypes.CDLL(str(library)), c_void_p(), c_size_t()
    # The last two give the rounding modes that the translator writes.
    options = [b"--std=c++14", b"--gpu-architecture=compute_%d" % architecture, b"--fmad=false", b"--prec-div=false"]
    assert nvrtc.nvrtcCreateProgram(byref(program), source.encode(), b"check.cu", 0, None, None) == 0
    failed = nvrtc.nvrtcCompileProgram(program, len(options), (c_char_p * len(options))(*options))
    product = "ProgramLog" if failed else "PTX"
    getattr(nvrtc, f"nvrtcGet{product}Size")(program, byref(size))
    text = ctypes.create_string_buffer(size.value)
    getattr(nvrtc, f"nvrtcGet{product}")(program, text)
    assert not failed, text.value.decode()
    return text.value.decode()


class Card:
    def __init__(self, library: Path, ordinal: int, ptx: str) -> None:
        self.driver, log = ctypes.CDLL(str(library)), ctypes.create_string_buffer(1000)
        context, self.stream, self.module = c_void_p(), c_void_p(), c_void_p()
        self.call("cuInit", 0)
        self.call("cuDevicePrimaryCtxRetain", byref(context), ordinal)
        self.call("cuCtxPushCurrent_v2", context)
        self.call("cuStreamCreate", byref(self.stream), 1)
        log_options = (c_int * 2)(5, 6), (c_void_p * 2)(ctypes.addressof(log), len(log))
        status = self.driver.cuModuleLoadDataEx(byref(self.module), ptx.encode(), 2, *log_options)
        assert status == 0, log.value.decode()

    def call(self, name: str, *arguments: object) -> None:
        if status := getattr(self.driver, name)(*arguments):
            raise DriverError(f"{name} gave {status}")

    def run(
        self, kernel: str, grid: tuple[int, int], threads: int, source: list[int], words: int, *scalars: int
    ) -> list[int]:
        """Launches `kernel(source, result, scalars...)`, and gives the result's words."""
        function, buffers = c_void_p(), [c_uint64(), c_uint64()]
        self.call("cuModuleGetFunction", byref(function), self.module, kernel.encode())
        for buffer, length in zip(buffers, [len(source), words], strict=True):
            self.call("cuMemAlloc_v2", byref(buffer), c_size_t(4 * length))
        sent, result = struct.pack(f"{len(source)}I", *source), (ctypes.c_uint32 * words)()
        self.call("cuMemcpyHtoDAsync_v2", buffers[0], sent, c_size_t(len(sent)), self.stream)
        arguments = [*buffers, *map(ctypes.c_uint32, scalars)]
        parameters = (c_void_p * len(arguments))(*map(ctypes.addressof, arguments))
        self.call("cuLaunchKernel", function, *grid, 1, threads, 1, 1, 0, self.stream, parameters, None)
        self.call("cuMemcpyDtoHAsync_v2", result, buffers[1], c_size_t(4 * words), self.stream)
        return list(result)
