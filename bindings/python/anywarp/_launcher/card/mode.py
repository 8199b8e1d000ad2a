"""Sees each of PyTorch's calls, runs it on the CPU, and notes which results count as being on the card."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from ..._dropin.hooks import after_import
from ..eager import eager, is_compiling
from .answers import card_for
from .halves import (
    HALVES,
    as_float32,
    heavy_functions,
    in_float32,
    is_about_types,
    is_cpu_cast_to_half,
    unbounded_functions,
)
from .memory import CARD, is_on_card, moved, names_card, on_cpu, put_on_card, storage_of
from .tensors import Default, plain_type

_TO, _TYPE, _TYPE_AS, _CPU = Tensor.to, Tensor.type, Tensor.type_as, Tensor.cpu
_PARSE_TO = torch._C._nn._parse_to
_HEAVY: list[Any] = []
_UNBOUNDED: list[Any] = []


def _tensors(values: Iterable[Any]) -> list[Tensor]:
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, (list, tuple)):
            found += [each for each in value if isinstance(each, Tensor)]
    return found


def _for_cpu(function: Any, arguments: Any, keywords: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    if "device" in keywords:
        keywords = {**keywords, "device": on_cpu(keywords["device"])}
    if "pin_memory" in keywords:
        keywords = {**keywords, "pin_memory": False}
    # By identity, since PyTorch's compiler cannot read every function's name.
    if function is _TO or function is _TYPE or function is _PARSE_TO:
        at, change = int(function is not _PARSE_TO), plain_type if function is _TYPE else on_cpu
        arguments = (*arguments[:at], *map(change, arguments[at : at + 1]), *arguments[at + 1 :])
    if function is _TYPE and "dtype" in keywords:
        keywords = {**keywords, "dtype": plain_type(keywords["dtype"])}
    return arguments, keywords


def _destination(function: Any, arguments: Any, keywords: dict[str, Any]) -> bool | None:
    """Whether the call asks for the card or for the host. None if it leaves that to its inputs."""
    if function is _CPU:
        return False
    place = arguments[1] if len(arguments) > 1 else None
    if function is _TYPE:
        return True if plain_type(place) != place else None
    if place is not None and (function is _TO or function is _TYPE_AS):
        return is_on_card(place) if isinstance(place, Tensor) else names_card(place)
    return names_card(keywords["device"]) if "device" in keywords else None


def _computed(function: Any, arguments: Any, keywords: dict[str, Any], inputs: list[Tensor]) -> Any:
    for tensor in inputs:
        if tensor.dtype in HALVES:
            break
    else:
        return function(*arguments, **keywords)
    if torch.is_autocast_enabled() and keywords.get("out") is None:
        for unbounded in _UNBOUNDED:
            if function is unbounded:
                return as_float32(function, arguments, keywords)
    for heavy in _HEAVY:
        if function is heavy:
            return in_float32(function, arguments, keywords, may_write="out" in keywords)
    if is_compiling():
        return function(*arguments, **keywords)
    try:
        return function(*arguments, **keywords)
    except RuntimeError as error:
        if not is_about_types(error) or function in (Tensor.backward, torch.autograd.backward, torch.autograd.grad):
            raise
    return in_float32(function, arguments, keywords, may_write=True)


def placed(result: Any, inputs: list[Tensor], asked: bool | None) -> Any:
    """The result goes where the call `asked` for it, or else to the card if an input is there."""
    outputs = _tensors([result])
    if not outputs or not (asked is not None or (any(map(is_on_card, inputs)) if inputs else Default.is_card)):
        return result
    given = [storage._cdata for storage in map(storage_of, inputs) if storage is not None]
    for storage in map(storage_of, outputs):
        if storage is not None and storage._cdata in given:
            # A view stays where it is, but PyTorch also gives its argument back from a move that it takes for none.
            if asked is not None and isinstance(result, Tensor):
                return moved(result, asked)
        elif asked is not False:
            put_on_card(storage)
    return result


class _Redirect(torch.overrides.TorchFunctionMode):
    @eager
    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        inputs = _tensors((*args, *kwargs.values()))
        if is_compiling():
            return _computed(func, *_for_cpu(func, args, kwargs), inputs)
        if func is torch.device and len(args) == 1 and type(args[0]) is int:
            return torch.device("cuda", args[0])
        if is_cpu_cast_to_half() and any(map(is_on_card, inputs)):
            # The script took autocast's device from a tensor, and means the card's.
            with torch.autocast("cpu", enabled=False), torch.autocast("cuda", torch.float16):
                result = _computed(func, *_for_cpu(func, args, kwargs), inputs)
        else:
            result = _computed(func, *_for_cpu(func, args, kwargs), inputs)
        if isinstance(result, (Tensor, tuple, list)):
            asked = _destination(func, args, kwargs)
            if func is _PARSE_TO:
                return (CARD, *result[1:]) if asked or (args and names_card(args[0])) else result
            # Such as NumPy's memory under `as_tensor`, which the card must not share.
            if asked and not inputs and func in (torch.as_tensor, torch.asarray):
                return moved(result, True)  # type: ignore[arg-type]
            return placed(result, inputs, asked)
        is_card = isinstance(result, torch.device) and inputs and result == CARD and is_on_card(inputs[0])
        return card_for(sys._getframe(1)) if is_card else result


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


def _follow_operators(bridge: ModuleType) -> None:
    """anywarp's own operators make their results from NumPy's arrays, out of a mode's sight."""

    def follow(compute: Callable[..., Any]) -> Callable[..., Any]:
        return lambda op, inputs, *rest: placed(compute(op, inputs, *rest), list(inputs), None)

    vars(bridge).update(_forward=follow(bridge._forward), _backward=follow(bridge._backward))


def install() -> None:
    after_import("anywarp.torch._bridge", _follow_operators)
    _HEAVY.extend(heavy_functions())
    _UNBOUNDED.extend(unbounded_functions())
    _in_every_thread()
    torch.autograd.Variable._execution_engine = _Engine()
