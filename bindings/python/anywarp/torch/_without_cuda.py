"""Gives the CPU to whatever asks for CUDA."""

from __future__ import annotations

import contextlib
import linecache
import re
import sys
import threading
from collections.abc import Callable
from typing import Any

import numpy
import torch
from torch import Tensor

from ._backend import never_compile

# These know the difference, and must be told the truth.
_LIBRARIES = ("torch", "torchvision", "torchaudio", "anywarp")
_TO, _TYPE, _PARSE_TO = Tensor.to, Tensor.type, torch._C._nn._parse_to
_TYPES = ("Float", "Double", "Half", "BFloat16", "Long", "Int", "Short", "Char", "Byte", "Bool")


def _on_cpu(value: Any) -> Any:
    """A device or a type's name. Anything else is unchanged."""
    if isinstance(value, torch.device):
        return torch.device("cpu") if value.type == "cuda" else value
    if isinstance(value, str):
        return "cpu" if value.partition(":")[0] == "cuda" else value.replace("torch.cuda.", "torch.")
    return value


def _device(value: Any) -> Any:
    """A number is a card's, or the -1 of `get_device`."""
    return "cpu" if type(value) is int else _on_cpu(value)


class _Redirect(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if "device" in kwargs:
            kwargs = {**kwargs, "device": _device(kwargs["device"])}
        if "pin_memory" in kwargs:
            kwargs = {**kwargs, "pin_memory": False}
        # By identity, since PyTorch's compiler cannot read every function's name.
        if func is _TO or func is _TYPE or func is _PARSE_TO:
            at = int(func is not _PARSE_TO)
            args = (*args[:at], *map(_device, args[at : at + 1]), *args[at + 1 :])
        return func(*args, **kwargs)


def is_fooled(frame: Any) -> bool:
    return frame.f_globals.get("__name__", "").partition(".")[0] not in _LIBRARIES


def _is_cuda(_: Tensor) -> bool:
    return is_fooled(sys._getframe(1))


def _is_asserted() -> bool:
    """Whether our caller's caller is asserting that there is a card. Code which can choose is to take the CPU."""
    caller = sys._getframe(2)
    line = linecache.getline(caller.f_code.co_filename, caller.f_lineno).strip()
    return line.startswith("assert") and not re.search(r"\bnot\b|== *0", line.partition(",")[0])


class _AnyCard(contextlib.nullcontext):  # type: ignore[type-arg]
    """For `torch.cuda.device`, which torch also uses as a type."""

    idx = -1

    def __init__(self, *_: Any, **__: Any) -> None:
        super().__init__()


def _in_every_thread() -> None:
    """A mode is a thread's own."""
    _Redirect().__enter__()
    start = threading.Thread.start

    def start_redirected(thread: threading.Thread) -> None:
        run = thread.run

        def redirected() -> None:
            # This also frees the thread, which would otherwise refer to itself.
            del thread.run
            with _Redirect():
                run()

        setattr(thread, "run", redirected)  # noqa: B010
        start(thread)

    setattr(threading.Thread, "start", start_redirected)  # noqa: B010


class _Engine(torch._C._ImperativeEngine):
    """A mode is off within a call that it handles, such as `backward`."""

    def run_backward(self, *arguments: Any, **keywords: Any) -> Any:
        with _Redirect():
            return super().run_backward(*arguments, **keywords)


def _load_cuda_checkpoints() -> None:
    torch.serialization.register_package(
        0, lambda _: None, lambda storage, place: storage if place.startswith("cuda") else None
    )
    # Training scripts store their best score as a NumPy number, which `weights_only` refuses although it runs no code.
    if hasattr(torch.serialization, "get_unsafe_globals_in_checkpoint"):
        scalar: Any = numpy.float64(0).__reduce__()[0]
        kinds = {type(numpy.dtype(code)) for code in "?bBhHiIlLqQefd"}
        torch.serialization.add_safe_globals(
            [numpy.dtype, *kinds, *((scalar, f"numpy.{core}.multiarray.scalar") for core in ("core", "_core"))]
        )


def _returning(value: object) -> Callable[..., object]:
    """A new function each time, since torch's compiler tells them apart by identity."""
    return lambda *_, **__: value


def redirect() -> None:
    set_type, set_device = torch.set_default_tensor_type, getattr(torch, "set_default_device", None)
    answers = {
        **dict.fromkeys(["set_device", "synchronize", "empty_cache", "init", "reset_peak_memory_stats"]),
        **dict.fromkeys(["current_device", "memory_allocated", "max_memory_allocated"], 0),
        **dict.fromkeys(["memory_reserved", "max_memory_reserved"], 0),
        "get_device_name": "CPU",
    }
    replacements: list[tuple[Any, dict[str, Any]]] = [
        *((kind, {"cuda": lambda self, *_, **__: self}) for kind in (Tensor, torch.UntypedStorage, torch.TypedStorage)),
        (Tensor, {"pin_memory": lambda self, *_, **__: self, "is_cuda": property(_is_cuda)}),
        (torch, {"set_default_tensor_type": lambda kind: set_type(_on_cpu(kind))}),
        (torch, {"set_default_device": lambda device: set_device(_device(device))} if set_device else {}),
        (torch.cuda, {f"{kind}Tensor": getattr(torch, f"{kind}Tensor") for kind in _TYPES}),
        (torch.cuda, {name: _returning(answer) for name, answer in answers.items()}),
        (
            torch.cuda,
            {
                "is_available": lambda: _is_asserted(),
                "device_count": lambda: int(_is_asserted()),
                "device": _AnyCard,
                "device_of": type("device_of", (_AnyCard,), {}),
            },
        ),
    ]
    for owner, members in replacements:
        for name, value in members.items():
            setattr(owner, name, value)
    # The compiler would keep what it makes of one call, and use that for any other method of a tensor.
    never_compile(_Redirect.__torch_function__, _device, _on_cpu, _is_cuda, is_fooled, _is_asserted)
    _load_cuda_checkpoints()
    _in_every_thread()
    torch.autograd.Variable._execution_engine = _Engine()
