"""Lets an address lead back to its tensor, so that no memory is ever reached through a bare number."""

from __future__ import annotations

import functools
import sys
import weakref
from collections.abc import Callable
from types import CodeType, SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from ..._launcher.eager import eager
from .sources import mentions_kernels


class Address(int):
    tensor: Callable[[], Tensor | None]
    is_on_card: bool

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (int(self),)


def leave_uncompiled(code: CodeType) -> None:
    """PyTorch's compiler would cut the functions in it that launch kernels into many graphs with nothing to compute."""
    if "data_ptr" in code.co_names:
        function: Any = SimpleNamespace(__code__=code)
        eager(function)
    for each in code.co_consts:
        if isinstance(each, CodeType):
            leave_uncompiled(each)


@functools.cache
def remember_tensors() -> None:
    usual = Tensor.data_ptr

    @eager
    def data_ptr(tensor: Tensor) -> int:
        number, caller = usual(tensor), sys._getframe(1)
        if caller.f_globals.get("__name__", "").partition(".")[0] in ("torch", "anywarp"):
            return number
        address = Address(number)
        address.is_on_card = tensor.device.type == "cuda"
        # A kernel may be given a temporary. Other code may keep addresses for long, which must not keep the tensors.
        address.tensor = (lambda: tensor) if mentions_kernels(caller.f_code.co_filename) else weakref.ref(tensor)
        return address

    setattr(torch.Tensor, "data_ptr", data_ptr)  # noqa: B010
