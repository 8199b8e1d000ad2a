"""Which tensors count as being on the card. That is a property of their memory, so views and parameters share it."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.multiprocessing.reductions import SharedCache, StorageWeakRef

from ..eager import eager, is_compiling
from ..notes import say_once

# What `device` gives for a tensor on the card. It is told from other CPU devices by identity.
CARD = torch.device("cpu")

_ON_CARD = SharedCache()
_STORAGE = getattr(Tensor, "untyped_storage", None) or Tensor._storage  # type: ignore[attr-defined]


def storage_of(tensor: Tensor) -> Any:
    """None for sparse, lazy and other tensors without plain memory."""
    try:
        return _STORAGE(tensor)
    except (RuntimeError, ValueError):
        return None


def is_on_card(tensor: Tensor) -> bool:
    storage = storage_of(tensor)
    return storage is not None and storage._cdata in _ON_CARD


def put_on_card(storage: Any) -> Any:
    if storage is not None and storage._cdata not in _ON_CARD:
        _ON_CARD[storage._cdata] = StorageWeakRef(storage)
    return storage


@eager
def moved(tensor: Tensor, to_card: bool) -> Tensor:
    """A move is a copy, as with a real card. Scripts count on that when they keep `weight.cpu()` as their best so far."""
    if is_compiling() or storage_of(tensor) is None or is_on_card(tensor) == to_card:
        return tensor
    if to_card and isinstance(tensor, torch.nn.Parameter) and torch.is_grad_enabled() and tensor.requires_grad:
        say_once("a Parameter was moved by itself. As with a real card, the copy is a plain tensor and no parameter")
    with torch._C.DisableTorchFunction():
        copy = tensor.clone()
    if to_card:
        put_on_card(storage_of(copy))
    return copy


def names_card(place: Any) -> bool | None:
    """Whether a device is the card. None if it is no device, or the -1 that `get_device` may give."""
    if isinstance(place, torch.device):
        return place is CARD or place.type == "cuda"
    if isinstance(place, str):
        return place.partition(":")[0] == "cuda"
    return True if type(place) is int and place >= 0 else None


def on_cpu(place: Any) -> Any:
    """The CPU for any card or number. Anything else is unchanged."""
    if isinstance(place, torch.device):
        return torch.device("cpu") if place.type == "cuda" else place
    return "cpu" if type(place) is int or (isinstance(place, str) and place.partition(":")[0] == "cuda") else place
