"""Lets an address lead back to its tensor, so that no memory is ever reached through a bare number."""

from __future__ import annotations

import functools
import sys
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ...torch._backend import never_compile
from .sources import mentions_kernels


class Address(int):
    tensor: Callable[[], Tensor | None]
    is_on_card: bool

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (int(self),)


@functools.cache
def remember_tensors() -> None:
    usual = Tensor.data_ptr

    def data_ptr(tensor: Tensor) -> int:
        number, caller = usual(tensor), sys._getframe(1)
        if caller.f_globals.get("__name__", "").partition(".")[0] in ("torch", "anywarp"):
            return number
        address = Address(number)
        address.is_on_card = tensor.device.type == "cuda"
        # A kernel may be given a temporary. Other code may keep addresses for long, which must not keep the tensors.
        address.tensor = (lambda: tensor) if mentions_kernels(caller.f_code.co_filename) else weakref.ref(tensor)
        return address

    never_compile(data_ptr, mentions_kernels.__wrapped__)
    setattr(torch.Tensor, "data_ptr", data_ptr)  # noqa: B010
