"""Answers whether there is a card and whether a tensor is on it, so that the code which asks can go on."""

from __future__ import annotations

import sys
from types import FrameType
from typing import Any

import torch
from torch import Tensor

from ..eager import eager, is_compiling
from ..notes import CHOICES, is_script
from .branches import needed_answer, needed_comparison
from .memory import CARD, is_on_card

_is_shown = True


def has_card(question: str, path: str, line: int, module_globals: dict[str, Any]) -> bool:
    if not is_script(module_globals):
        return False
    needed = needed_answer(question, path, line, module_globals)
    if needed is None and _is_shown and not CHOICES:
        CHOICES.append(f"{path}:{line}")
    return _is_shown if needed is None else needed


def is_cuda_at(path: str, line: int, module_globals: dict[str, Any], *, is_moved: bool) -> bool:
    if not is_script(module_globals):
        return False
    needed = needed_answer("is_cuda", path, line, module_globals)
    return is_moved if needed is None else needed


class _Passing:
    """A device, or its type, that lets a guard pass. The script may know the card as CUDA or as the CPU."""

    def __init__(self, is_equal: bool) -> None:
        self._is_equal = is_equal

    @property
    def type(self) -> _Passing:
        return self

    def __eq__(self, other: object) -> bool:
        return self._is_equal and str(other).partition(":")[0] in ("cpu", "cuda")

    def __repr__(self) -> str:
        return "cpu"


def card_for(asker: FrameType) -> Any:
    """The `device` of a tensor on the card."""
    # Old versions of torch call a mode through a function of their own.
    while asker.f_code.co_name == "__torch_function__" and asker.f_back:
        asker = asker.f_back
    needed = needed_comparison(asker.f_code.co_filename, asker.f_lineno) if is_script(asker.f_globals) else None
    return CARD if needed is None else _Passing(needed)


def _asker() -> tuple[str, int, dict[str, Any]]:
    frame = sys._getframe(2)
    return frame.f_code.co_filename, frame.f_lineno, frame.f_globals


@eager
def is_available() -> bool:
    return has_card("is_available", *_asker())


@eager
def device_count() -> int:
    return int(has_card("device_count", *_asker()))


@eager
def _is_cuda(tensor: Tensor) -> bool:
    return is_cuda_at(*_asker(), is_moved=is_on_card(tensor))


@eager
def _get_device(tensor: Tensor) -> int:
    return 0 if is_compiling() or (is_script(_asker()[2]) and is_on_card(tensor)) else -1


def install(*, is_shown: bool) -> None:
    global _is_shown
    _is_shown = is_shown
    vars(torch.cuda).update(is_available=is_available, device_count=device_count)
    setattr(Tensor, "is_cuda", property(_is_cuda))  # noqa: B010
    setattr(Tensor, "get_device", _get_device)  # noqa: B010
