"""Any Python object as its parts, which can be read and replaced one at a time."""

from __future__ import annotations

import array
import collections
import enum
import functools
import io
import logging
import numbers
import operator
import os
import pickle
import random
import sys
import threading
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy
import torch
from torch import Tensor, nn


class _Absent(enum.Enum):
    """A member is a constant, and stays itself in a copy."""

    ABSENT = enum.auto()


# How a part is reached, and its name or index.
Key = tuple[str, Any]
# All the items of a list.
ITEMS: Key = ("items", None)
# The value of a part that is not there.
ABSENT = _Absent.ABSENT
# What cannot change.
CONSTANTS = (type(None), numbers.Number, str, bytes, enum.Enum, torch.dtype, torch.device)

_FIELDS: dict[type, tuple[str, ...]] = {
    types.FunctionType: ("__closure__", "__defaults__", "__kwdefaults__"),
    types.CellType: ("cell_contents",),
    types.MethodType: ("__self__", "__func__"),
    types.BuiltinMethodType: ("__self__",),
    functools.partial: ("func", "args", "keywords"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget", "fset"),
}


def _fill(value: Any, content: Any) -> None:
    value[... if isinstance(value, numpy.ndarray) else slice(None)] = content


def _progress(iterator: Any) -> Any:
    frame = getattr(iterator, "gi_frame", None)
    return repr(iterator), operator.length_hint(iterator), frame and (frame.f_lasti, repr(dict(frame.f_locals)))


# Objects whose content is not Python objects, with how to read it and to write it. An iterator cannot be rewound.
_CONTENTS: list[tuple[Any, Callable[[Any], Any], Callable[[Any, Any], Any]]] = [
    ((numpy.memmap, random.SystemRandom), lambda _: None, lambda *_: None),
    (numpy.ndarray, lambda value: None if value.dtype.hasobject else value, _fill),
    ((bytearray, array.array), lambda value: value, _fill),
    (random.Random, lambda value: value.getstate(), lambda value, state: value.setstate(state)),
    (numpy.random.RandomState, lambda value: value.get_state(False), lambda value, state: value.set_state(state)),
    (
        numpy.random.Generator,
        lambda value: value.bit_generator.state,
        lambda value, state: setattr(value.bit_generator, "state", state),
    ),
    (
        torch.Generator,
        lambda value: value.get_state().numpy(),
        lambda value, state: value.set_state(torch.tensor(state)),
    ),
    (Iterator, _progress, lambda *_: None),
]


def content(value: Any) -> bytes | None:
    """What an array or a generator holds."""
    return next((pickle.dumps(get(value)) for kinds, get, _ in _CONTENTS if isinstance(value, kinds)), None)


def set_content(value: Any, saved: bytes) -> None:
    next(put for kinds, _, put in _CONTENTS if isinstance(value, kinds))(value, pickle.loads(saved))


def is_library(namespace: Mapping[str, Any]) -> bool:
    """Whether these are the globals of Python's own library, of torch, of NumPy or ours, whose caches are no model's state."""
    package, file = str(namespace.get("__name__")).partition(".")[0], str(namespace.get("__file__"))
    is_standard = file.startswith(os.path.dirname(os.__file__) + os.sep) and "-packages" not in file
    is_built_in = package in sys.builtin_module_names and package != "__main__"
    return is_standard or is_built_in or package in ("torch", "numpy", "anywarp")


def is_sealed(value: Any) -> bool:
    """Whether it is to be taken as it is, without a look inside."""
    if isinstance(value, type):
        return is_library(getattr(sys.modules.get(value.__module__), "__dict__", {}))
    if isinstance(value, (Tensor, nn.Module, torch.Generator)):
        return False
    sealed = (*CONSTANTS, types.ModuleType, logging.Filterer, threading.Thread, io.IOBase)
    return isinstance(value, sealed) or str(type(value).__module__).startswith(("torch._", "torch.amp", "torch.cuda"))


def parts(value: Any) -> dict[Key, Any]:
    found: dict[Key, Any] = {}
    if isinstance(value, dict):
        # A subclass's own method might compute the values.
        found = {("item", key): part for key, part in list(dict.items(value))}
    elif isinstance(value, (list, tuple, collections.deque)):
        found = {("item", index): part for index, part in enumerate(list(value))}
    elif isinstance(value, (set, frozenset)):
        found = {("member", member): True for member in list(value)}
    for name, part in list(getattr(value, "__dict__", {}).items()):
        # Python adds to classes and functions as it goes, under such names.
        if callable(part) or not str(name).startswith("__"):
            found["attribute", name] = part
    fields = ["__bases__" if isinstance(value, type) else "__class__", *_FIELDS.get(type(value), ())]
    for kind in type(value).__mro__:
        if "__slots__" in vars(kind):
            fields += [name for name, each in vars(kind).items() if isinstance(each, types.MemberDescriptorType)]
    return found | {("field", name): read(value, ("field", name)) for name in fields}


def read(holder: Any, key: Key) -> Any:
    way, name = key
    try:
        if way == "item":
            return dict.get(holder, name, ABSENT) if isinstance(holder, dict) else holder[name]
        if way == "member":
            return name in holder or ABSENT
        if way == "attribute":
            return vars(holder)[name]
        return list(holder) if key == ITEMS else getattr(holder, name)
    except (LookupError, AttributeError, TypeError, ValueError):
        return ABSENT


def write(holder: Any, key: Key, value: Any) -> None:
    way, name = key
    if key == ITEMS:
        holder.clear()
        holder.extend(value)
    elif way == "member":
        (holder.discard if value is ABSENT else holder.add)(name)
    elif value is ABSENT and read(holder, key) is ABSENT:
        pass
    elif way == "field" or isinstance(holder, type):
        base: Any = type if isinstance(holder, type) else object
        base.__delattr__(holder, name) if value is ABSENT else base.__setattr__(holder, name, value)
    elif value is ABSENT:
        del (holder if way == "item" else vars(holder))[name]
    else:
        (holder if way == "item" else vars(holder))[name] = value
