"""The ways to make a tensor on the card that a function mode does not see."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor

from ..eager import eager
from .memory import moved, names_card, on_cpu, put_on_card, storage_of

_TYPES = ("Float", "Double", "Half", "BFloat16", "Long", "Int", "Short", "Char", "Byte", "Bool")


class Default:
    """Where a tensor is made if the call names no device."""

    is_card = False


class CardType(type):
    """The class of `torch.cuda.FloatTensor` and its like."""

    plain: Any

    @eager
    def __call__(cls, *arguments: Any, device: Any = None, **keywords: Any) -> Tensor:
        return moved(cls.plain(*arguments, **keywords), True)

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, cls.plain)


def plain_type(kind: Any) -> Any:
    """The CPU's form of a tensor's class, or of its name."""
    if isinstance(kind, CardType):
        return kind.plain
    return kind.replace("torch.cuda.", "torch.") if isinstance(kind, str) else kind


@eager
def _cuda(tensor: Tensor, device: Any = None, non_blocking: bool = False, **layout: Any) -> Tensor:
    return moved(tensor.to(**layout) if layout else tensor, True)


def _follow_defaults() -> None:
    set_type, set_device = torch.set_default_tensor_type, getattr(torch, "set_default_device", None)

    def set_default_tensor_type(t: Any) -> None:
        set_type(plain_type(t))
        Default.is_card = plain_type(t) != t

    def set_default_device(device: Any) -> None:
        assert set_device is not None
        Default.is_card = bool(names_card(device))
        set_device(None if Default.is_card else device)

    vars(torch)["set_default_tensor_type"] = set_default_tensor_type
    if set_device:
        vars(torch)["set_default_device"] = set_default_device


def _load_torchscript() -> None:
    load = torch.jit.load

    @functools.wraps(load)
    def load_script(f: Any, map_location: Any = None, *arguments: Any, **keywords: Any) -> Any:
        """Without a place, the file's own would count, which may be a card."""
        module = load(f, "cpu" if map_location is None else on_cpu(map_location), *arguments, **keywords)
        for weight in module.state_dict().values() if names_card(map_location) else []:
            put_on_card(storage_of(weight))
        return module

    vars(torch.jit)["load"] = load_script


def install() -> None:
    for name in (f"{kind}Tensor" for kind in _TYPES):
        plain = getattr(torch, name)
        members = {"plain": plain, "dtype": plain.dtype, "is_cuda": True, "__module__": "torch.cuda"}
        setattr(torch.cuda, name, CardType(name, (), members))
    replacements: list[tuple[type, str, Any]] = [
        (Tensor, "cuda", _cuda),
        (Tensor, "pin_memory", lambda tensor, *_, **__: tensor),
        (Tensor, "record_stream", lambda *_, **__: None),
        (torch.UntypedStorage, "cuda", lambda storage, *_, **__: put_on_card(storage)),
        (torch.TypedStorage, "cuda", lambda storage, *_, **__: put_on_card(storage)),
    ]
    for owner, name, value in replacements:
        setattr(owner, name, value)
    _follow_defaults()
    torch.serialization.register_package(
        0, lambda _: None, lambda storage, place: put_on_card(storage) if place.startswith("cuda") else None
    )
    if hasattr(torch.jit, "load"):
        _load_torchscript()
