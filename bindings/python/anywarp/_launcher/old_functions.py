"""Autograd Functions in the style before torch 1.3, whose instances are called and keep their own state."""

from __future__ import annotations

import inspect
from typing import Any

from torch.autograd import Function


class _Instance:
    """What such a Function's methods get as `self`: its attributes, and a modern context's bookkeeping."""

    def __init__(self, function: Function, ctx: Any) -> None:
        self.__dict__.update(function.__dict__, _kind=type(function), _ctx=ctx)

    def __getattr__(self, name: str) -> Any:
        if name == "needs_input_grad":
            return self._ctx.needs_input_grad[1:]
        if name in ("saved_tensors", "saved_variables") or hasattr(Function, name):
            return getattr(self._ctx, name.replace("variables", "tensors"))
        found = inspect.getattr_static(self._kind, name)
        return found.__get__(self, self._kind) if hasattr(found, "__get__") else found


class _Modern(Function):
    @staticmethod
    def forward(ctx: Any, function: Function, *inputs: Any) -> Any:
        # The instance does not keep the context, which keeps it.
        instance = _Instance(function, ctx)
        outputs = type(function).forward(instance, *inputs)
        ctx.state = {name: value for name, value in vars(instance).items() if name != "_ctx"}
        ctx.function = function
        return outputs

    @staticmethod
    def backward(ctx: Any, *given: Any) -> Any:
        instance = _Instance(ctx.function, ctx)
        vars(instance).update(ctx.state)
        gradients = type(ctx.function).backward(instance, *given)
        return (None, *(gradients if isinstance(gradients, tuple) else [gradients]))


def revive() -> None:
    # torch warns of each instance, and refuses to call one.
    setattr(Function, "__init__", lambda *_, **__: None)  # noqa: B010
    setattr(Function, "__call__", lambda self, *inputs: _Modern.apply(self, *inputs))  # noqa: B010
