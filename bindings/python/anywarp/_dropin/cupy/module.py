"""What a file of kernels gets as `cupy`. Whatever is not a launch on host tensors goes to a real CuPy, if there is one."""

from __future__ import annotations

import functools
import importlib
import operator
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from types import FrameType, ModuleType
from typing import Any

import numpy
import torch
from torch import Tensor

from ..._launcher.eager import eager
from .addresses import Address, remember_tensors
from .program import Launch, Layout, Size
from .recognition import recognise
from .syntax import Refusal

_KINDS = {torch.float16: "half", torch.float32: "float", torch.float64: "double", torch.int32: "int"}
_NUMBERS = ("int32", "int64", "uint32", "uint64", "float16", "float32", "float64")


@functools.cache
def real() -> ModuleType | None:
    try:
        found = importlib.import_module("cupy")
    # A build for another CUDA fails in many ways.
    except Exception:  # noqa: BLE001
        return None
    return None if isinstance(found, StandIn) else found


@functools.cache
def _cards() -> int:
    """Those that a real CuPy sees."""
    cupy = real()
    try:
        return int(cupy.cuda.runtime.getDeviceCount()) if cupy else 0
    except RuntimeError:
        return 0


def _size(given: Sequence[int]) -> Size:
    if not 1 <= len(given) <= 3 or min(given) < 0:
        raise ValueError(f"a grid or a block needs one to three sizes that are not negative, but got {given}")
    x, y, z, *_ = *map(operator.index, given), 1, 1
    return x, y, z


def _resolved(argument: Any) -> Any:
    if not isinstance(argument, Address):
        # PyTorch's compiler turns a NumPy number into an array.
        is_number = isinstance(argument, (numpy.generic, numpy.ndarray)) and argument.ndim == 0
        return argument.item() if is_number else argument
    tensor = argument.tensor()
    if tensor is None or tensor.data_ptr() != argument:
        raise Refusal("one of its tensors was freed or moved after data_ptr(); keep it in a variable until the launch")
    return tensor[None] if tensor.dim() == 3 else tensor


def _described(argument: Any) -> Layout | int | float | None:
    if isinstance(argument, Tensor):
        return Layout(_KINDS.get(argument.dtype, str(argument.dtype)), tuple(argument.shape), argument.stride())
    if argument is None or isinstance(argument, (int, float)):
        return argument
    raise Refusal(f"it was given a {type(argument).__name__}, which is neither a number nor a tensor's data_ptr()")


def _is_on_host(argument: Any) -> bool:
    return isinstance(argument, Address) and not argument.is_on_card


def _place(frame: FrameType | None) -> str:
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in ("torch", "anywarp"):
        frame = frame.f_back
    return f" ({frame.f_code.co_filename}, line {frame.f_lineno})" if frame else ""


def _uncompiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """As `torch.compiler.disable`, which would load the compiler."""
    vars(function)["_torchdynamo_disable"] = True
    return eager(function)


class _Compiled:
    """What a real CuPy would make is only made once it is needed."""

    _make: Callable[[ModuleType], Any]

    @functools.cached_property
    def real(self) -> Any:
        cupy = real()
        return cupy and self._make(cupy)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "real" or self.real is None:
            raise AttributeError(f"anywarp's stand-in for CuPy has no {type(self).__name__}.{name}")
        return getattr(self.real, name)


class RawKernel(_Compiled):
    def __init__(self, code: str, name: str, *rest: Any, **options: Any) -> None:
        self._make = lambda cupy: cupy.RawKernel(code, name, *rest, **options)
        self.code, self.name = code, name

    @_uncompiled
    def __call__(
        self, grid: Sequence[int], block: Sequence[int], args: Sequence[Any], *rest: Any, **options: Any
    ) -> None:
        if not any(map(_is_on_host, args)) and self.real is not None:
            self.real(
                grid, block, tuple(int(each) if isinstance(each, Address) else each for each in args), *rest, **options
            )
            return
        sizes, shared = (_size(grid), _size(block)), operator.index(rest[0] if rest else options.get("shared_mem") or 0)
        if 0 in sizes[0] + sizes[1]:
            return
        try:
            arguments = [_resolved(each) for each in args]
            launch = Launch(*sizes, shared, tuple(map(_described, arguments)))
            recognise(self.code, self.name, launch).run(arguments)
        except Refusal as refusal:
            raise NotImplementedError(
                f"anywarp cannot run the CuPy kernel {self.name}{_place(sys._getframe())}. It runs PWC-Net's correlation, "
                f"softmax splatting and separable convolution, with their gradients. This one is refused because {refusal}."
            ) from None


class RawModule(_Compiled):
    def __init__(self, code: str | None = None, **options: Any) -> None:
        self._make = lambda cupy: cupy.RawModule(code=code, **options)
        self.code = code

    def get_function(self, name: str) -> RawKernel:
        kernel = RawKernel(self.code or "", name)
        kernel._make = lambda _: self.real.get_function(name)
        return kernel


def _compile_with_cache(source: str, options: Sequence[str] = (), *_: Any, **__: Any) -> RawModule:
    """CuPy itself no longer has this."""
    return RawModule(source, options=tuple(options))


def _memoize(for_each_device: bool = False) -> Callable[[Any], Any]:
    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.cache
        def cached(_: object, /, *arguments: Any, **keywords: Any) -> Any:
            return function(*arguments, **keywords)

        @functools.wraps(function)
        @_uncompiled
        def call(*arguments: Any, **keywords: Any) -> Any:
            return cached(_cards() > 1 and for_each_device and stand_in().cuda.Device().id, *arguments, **keywords)

        return call

    return decorate


def _get_cuda_path() -> str:
    """The callers put it in the environment, so it cannot be None."""
    cupy = real()
    return (cupy and cupy.cuda.get_cuda_path()) or ""


class _Unused(AbstractContextManager[Any]):
    """A card or a stream. A launch on host tensors needs neither, and is over when it returns."""

    id = ptr = 0

    def __exit__(self, *_: object) -> None:
        pass

    use = synchronize = __exit__


def _selector(name: str) -> Callable[..., Any]:
    def select(*arguments: Any, **keywords: Any) -> Any:
        cupy = real()
        # A host tensor's `get_device()` is -1.
        if cupy is None or not _cards() or -1 in arguments:
            return _Unused()
        return getattr(cupy.cuda, name)(*arguments, **keywords)

    return select


class StandIn(ModuleType):
    def __init__(self, name: str, **members: Any) -> None:
        super().__init__(name)
        vars(self).update(members)

    def __getattr__(self, name: str) -> Any:
        cupy = None if name.startswith("__") and name != "__version__" else real()
        if cupy is None:
            raise AttributeError(
                f"anywarp stands in for CuPy only to launch kernels on tensors, so there is no {self.__name__}.{name}"
            )
        return functools.reduce(getattr, [*self.__name__.split(".")[1:], name], cupy)


@functools.cache
def stand_in() -> StandIn:
    remember_tensors()
    compiler = StandIn("cupy.cuda.compiler", compile_with_cache=_compile_with_cache)
    return StandIn(
        "cupy",
        RawKernel=RawKernel,
        RawModule=RawModule,
        memoize=_memoize,
        util=StandIn("cupy.util", memoize=_memoize),
        _util=StandIn("cupy._util", memoize=_memoize),
        cuda=StandIn(
            "cupy.cuda",
            compile_with_cache=_compile_with_cache,
            get_cuda_path=_get_cuda_path,
            compiler=compiler,
            **{name: _selector(name) for name in ("Device", "ExternalStream", "get_current_stream")},
        ),
        # Early versions had Python's own types under these names.
        int=int,
        float=float,
        **{name: getattr(numpy, name) for name in _NUMBERS},
    )
