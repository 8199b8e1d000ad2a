"""One call of a module in PyTorch, with all that it did besides giving a result."""

from __future__ import annotations

import contextlib
import logging
import random
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from types import CodeType, FrameType
from typing import Any, NoReturn

import numpy
import torch
from torch import Tensor, nn

from ._objects import CONSTANTS, read
from ._state import Slot, State, Value, is_equal, layout, version

# Where tensors lie in nested tuples, lists and dicts, and all the rest.
Frame = tuple[Any, list[Any]]

# Compiled functions by which data leaves the process, or reaches another thread.
_OUTPUT = re.compile(r"print|\w*write\w*|send(all|to|msg)?|put(_nowait)?|tofile|execute(many)?|system|fork_exec")
_METADATA = ("__get__", "__len__", "size", "dim", "numel")


def flatten(values: Any) -> tuple[list[Tensor], Frame]:
    from torch.utils._pytree import tree_flatten

    leaves, tree = tree_flatten(values)
    rest = [Tensor if isinstance(leaf, Tensor) else leaf for leaf in leaves]
    return [leaf for leaf in leaves if isinstance(leaf, Tensor)], (tree, rest)


def unflatten(tensors: Sequence[Tensor], frame: Frame) -> Any:
    from torch.utils._pytree import tree_unflatten

    (tree, rest), remaining = frame, iter(tensors)
    return tree_unflatten([next(remaining) if leaf is Tensor else leaf for leaf in rest], tree)


def span(tensor: Tensor) -> int:
    """The elements from its first to its last, with the gaps."""
    return tensor.numel() and 1 + sum((side - 1) * stride for side, stride in zip(tensor.shape, tensor.stride()))


def memory(tensor: Tensor) -> Tensor:
    """All of that span. Whether `reshape` and `contiguous` give views depends on strides, so copies must keep them."""
    return tensor.detach().as_strided([span(tensor)], [1])


def refuse(module: nn.Module, cause: str, fix: str) -> NoReturn:
    raise NotImplementedError(f"{type(module).__name__} {cause}, which a captured graph cannot do; {fix}")


class Branches(torch.overrides.TorchFunctionMode):
    """Notes which way each `if` on a tensor goes. Given those ways, it goes them again, and notes the conditions.

    `torch.export` refuses such code, which DCN's layers have just to warn of large offsets.
    """

    def __init__(self, ways: Sequence[bool] = ()) -> None:
        super().__init__()
        self.ways = list(ways)
        self.holding: list[Tensor] = []
        # Empty tensors, each with the one that stands for it since it was resized.
        self._resized: dict[int, tuple[Tensor, Tensor]] = {}

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, given = getattr(func, "__name__", ""), args
        if self._resized:
            tensors, frame = flatten((args, kwargs))
            args, kwargs = unflatten([self._resized.get(id(each), (each, each))[1] for each in tensors], frame)
        # The exporter crashes on the first of these, and fails on the second if it is of a parameter.
        if name == "__get__" and getattr(getattr(func, "__self__", None), "__name__", "") == "data":
            return args[0].detach()
        if name == "type_as" and len(args) == 2:
            return args[0].to(args[1])
        # Old code resizes an empty tensor and then overwrites it, which the exporter cannot follow.
        if (
            name in ("resize_", "resize_as_")
            and args[0].numel() == 0
            and len(args) > 1
            and torch.compiler.is_compiling()
        ):
            sized = args[0].new_empty(*([args[1].shape] if name == "resize_as_" else args[1:]))
            self._resized[id(given[0])] = given[0], sized
            return sized
        if name != "__bool__":
            return func(*args, **(kwargs or {}))
        if len(self.holding) == len(self.ways):
            self.ways.append(func(*args))
        way, condition = self.ways[len(self.holding)], args[0].reshape(()).bool()
        self.holding.append(condition.clone() if way else ~condition)
        return way


class _Reads(torch.overrides.TorchFunctionMode):
    """Notes the tensors whose values are used."""

    def __init__(self) -> None:
        super().__init__()
        self.ids: set[int] = set()

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if isinstance(result, Tensor) or getattr(func, "__name__", "") not in _METADATA:
            self.ids.update(map(id, flatten((args, kwargs))[0]))
        return result


class _Watcher:
    """Follows the calls of this thread, as a profiler does."""

    def __init__(self, state: State) -> None:
        self._state, self._imports = state, 0
        self._seen: dict[int, CodeType] = {}
        # Attributes of modules, also where the new value is the old one.
        self.assigned: list[tuple[nn.Module, str]] = []
        self.output: str | None = None

    def __call__(self, frame: FrameType, event: str, function: Any) -> None:
        code = frame.f_code
        if code.co_name == "<module>":
            self._imports += (event == "call") - (event == "return")
        if self._imports:
            return
        if event == "c_call" and _OUTPUT.fullmatch(getattr(function, "__name__", "")):
            is_diagnostic = frame.f_globals.get("__name__") in ("logging", "warnings", "_py_warnings")
            if not is_diagnostic and not isinstance(getattr(function, "__self__", None), (Tensor, numpy.ndarray)):
                self.output = f"calls {function.__name__} in {code.co_name}"
        elif event == "call" and code is nn.Module.__setattr__.__code__:
            self.assigned.append((frame.f_locals["self"], frame.f_locals["name"]))
        elif event == "call" and code is logging.Logger.handle.__code__:
            if frame.f_locals["record"].levelno < logging.WARNING:
                self.output = f"logs in {frame.f_locals['record'].funcName}"
        elif event == "call" and id(code) not in self._seen:
            self._seen[id(code)] = code
            self._state.add_globals(code, frame.f_globals)

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        other: Any = sys.getprofile()
        sys.setprofile(self)
        try:
            yield
        finally:
            # Before Python 3.12, cProfile is here as an object that cannot be called.
            sys.setprofile(other) if other is None or callable(other) else other.enable()


class Trial:
    """The call gets copies of the arguments. What it changes in `state` stays changed."""

    def __init__(self, module: nn.Module, tensors: Sequence[Tensor], frame: Frame, state: State) -> None:
        self.arguments = [memory(each).clone().as_strided(each.shape, each.stride()) for each in tensors]
        before = [(layout(each), version(each)) for each in self.arguments]
        given, watcher, branches, reads = unflatten(self.arguments, frame), _Watcher(state), Branches(), _Reads()
        generators = [torch.default_generator, *torch.cuda.default_generators]
        chance = State({"": [*generators, vars(random)["_inst"], vars(numpy.random.mtrand)["_rand"]]})
        try:
            with reads, branches, watcher.watching():
                self.results, self.frame = flatten(module(*given[0], **given[1]))
            if chance.changed_contents():
                refuse(module, "draws random numbers", "pass the noise as an argument")
        finally:
            chance.restore()
        self.ways, self.read, self.output = branches.ways, reads.ids, watcher.output

        left, left_frame = flatten(given)
        if left_frame != frame or list(map(id, left)) != list(map(id, self.arguments)):
            refuse(module, "changes a list or a dict that it is given", "return the new values, or use copy_")
        if any(layout(each) != was or vars(each) for each, (was, _) in zip(self.arguments, before)):
            refuse(module, "changes the shape, memory or attributes of an argument", "work on a view or a copy of it")
        self.written = [
            index
            for index, (each, (_, count)) in enumerate(zip(self.arguments, before))
            if version(each) != count or not is_equal(each, tensors[index])
        ]
        for name in state.changed_contents():
            refuse(module, f"changes {name}, so it is random or keeps state", "pass that as a tensor argument")

        self.assigned = [
            state.slot(layer, ("attribute", name))
            for layer, name in watcher.assigned
            if state.has(layer) and name in vars(layer) and isinstance(read(layer, ("attribute", name)), CONSTANTS)
        ]
        self.rest = Value(self.frame[1], state)
        self.stored: dict[Slot, Value] = {
            slot: Value(slot.get(), state) for slot in [*state.changed_slots(), *self.assigned]
        }
        self.overwritten = state.written_tensors()
        # The next call may write into any of these.
        everything = [*self.results, *self.overwritten.values(), *(t for v in self.stored.values() for t in v.tensors)]
        self._then = {id(each): (version(each), each.detach().clone()) for each in everything}

    def values(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """As this call left them."""
        return [self._then[id(each)][1] for each in tensors]

    def left(self, tensor: Tensor, later: Trial) -> bool:
        """Whether a later call has kept this tensor, and not written into it."""
        return id(tensor) in self._then and later._then.get(id(tensor), [None])[0] == self._then[id(tensor)][0]
