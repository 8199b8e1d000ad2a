"""Tensors as the engine takes and gives them, and the tensors that stand for values on a GPU."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy
import torch
from numpy.typing import NDArray
from torch import Tensor

from ... import _native
from ..._arrays import on_host, packed
from ..._devices import PerProcess
from .value import KINDS, Spec, inverse

Words = NDArray[numpy.uint32]


class Kept(NamedTuple):
    """A value on a GPU, with its axes in order."""

    native: _native.Kept
    spec: Spec

    def fetch(self) -> Tensor:
        return tensor_of(self.native.read(), self.spec, range(len(self.spec.shape)))


def words_of(tensor: Tensor, order: Sequence[int]) -> Words:
    """It shares the memory of floats that lie in this order of their axes."""
    array = on_host(tensor.detach().resolve_neg().permute(*order) if order else tensor)
    if KINDS[tensor.dtype] == "F32":
        return packed(array, numpy.float32).reshape(-1).view(numpy.uint32)
    narrow = packed(array, numpy.int32)
    if not numpy.array_equal(narrow, array):
        raise ValueError("an integer has more than 32 bits")
    return narrow.reshape(-1).view(numpy.uint32)


def tensor_of(words: Words, spec: Spec, order: Sequence[int]) -> Tensor:
    """It is no view, since autograd would refuse writes into one."""
    array = words.view(numpy.float32 if spec.dtype.is_floating_point else numpy.int32)
    array = array.reshape([spec.shape[axis] for axis in order]).transpose(inverse(order))
    return torch.from_numpy(array).to(spec.device, spec.dtype)


_MARK = int.from_bytes(b"anywarp\0", "little")
_numbers = itertools.count()
_saved: dict[int, Kept] = {}


def token_for(kept: Kept) -> Tensor:
    """Autograd saves this in the value's place. The value lives as long as the token's memory does."""
    number = next(_numbers)
    array, _saved[number] = numpy.array([_MARK, number], numpy.uint64), kept
    weakref.finalize(array, _saved.pop, number).atexit = False
    return torch.from_numpy(array)


def is_token(value: Any) -> bool:
    is_alike = isinstance(value, Tensor) and value.dtype is torch.uint64 and value.shape == (2,)
    return is_alike and value.tolist()[0] == _MARK


def kept_for(token: Tensor) -> Kept:
    found = _saved.get(token.tolist()[1])
    if found is None:
        raise RuntimeError(
            "a hook has replaced a saved tensor that stood for a value on the GPU\n"
            "  help: use torch.utils.checkpoint to save memory, rather than hooks on saved tensors"
        )
    return found


class _Mirrors(PerProcess[Any]):
    """The GPUs' copies of weights. Each lasts as long as its weight's memory."""

    def _make(self) -> Any:
        return weakref.WeakKeyDictionary()

    def of(self, tensor: Tensor, backend: str) -> _native.Mirror:
        parts: dict[Any, _native.Mirror] = self._native.setdefault(tensor.untyped_storage(), {})
        key = backend, tensor.storage_offset(), tensor.numel()
        return parts.get(key) or parts.setdefault(key, _native.Mirror())

    def has(self, tensor: Tensor) -> bool:
        return tensor.untyped_storage() in self._native


MIRRORS = _Mirrors()
