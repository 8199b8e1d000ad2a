"""Lets `torch.load` read the harmless objects that training scripts save, with `weights_only` still on.

PyTorch's restricted unpickler does the reading. It gets a stand-in for each container that it cannot fill, and for NumPy's
types, whose own unpickling lets a file forge pointers. The stand-ins are exchanged for the real objects afterwards.
"""

from __future__ import annotations

import argparse
import collections
import contextlib
import contextvars
import datetime
import functools
import os
import pathlib
import pickle
import re
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy
import torch

from .legacy_files import as_zip
from .notes import say_once

_PLAIN = (
    *(argparse.Namespace, types.SimpleNamespace),
    *(bool, int, float, bytes, list, dict, frozenset, range, slice),
    *(datetime.date, datetime.datetime, datetime.timedelta, datetime.timezone),
    *(pathlib.PosixPath, pathlib.WindowsPath, pathlib.PurePosixPath, pathlib.PureWindowsPath),
)
# Dictionaries of settings. They count only if the script has imported them.
_SETTINGS = ("easydict.EasyDict", "yacs.config.CfgNode")
# The further names that the current call allows. PyTorch's own list would show them to other threads.
_ALLOWED: contextvars.ContextVar[dict[str, Any]] = contextvars.ContextVar("allowed")


class _Dtype:
    def __init__(self, code: str, *_: object) -> None:
        if not re.fullmatch(r"[biufcSUO]\d+", code):
            raise pickle.UnpicklingError(f"the launcher does not read NumPy's type {code!r}")
        self.real = numpy.dtype(code)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.real = self.real.newbyteorder(state[1])

    def read(self, data: bytes | str) -> Any:
        """Python 2's bytes arrive as text. NumPy refuses to make objects of bytes."""
        return numpy.frombuffer(data.encode("latin1") if isinstance(data, str) else data, self.real).copy()


class _Array:
    def __init__(self, *_: object) -> None:
        self.real: Any = numpy.empty(0)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        shape, dtype, is_fortran, data = state[-4:]
        if dtype.real.hasobject:
            self.real = numpy.fromiter(data, object).reshape(shape)
        else:
            self.real = dtype.read(data).reshape(shape, order="F" if is_fortran else "C")


def _scalar(dtype: _Dtype, data: bytes | str) -> Any:
    return dtype.read(data)[0] if data else dtype.real.type()


class _StandIns:
    """Those of one file."""

    def __init__(self) -> None:
        # By the identity of the plain container that is filled in their place.
        self._containers: dict[int, tuple[Any, Any]] = {}
        self._classes: dict[type, Any] = {_Array: numpy.ndarray, _Dtype: numpy.dtype}
        self._done: dict[int, tuple[Any, Any]] = {}

    def _container(self, real: Callable[..., Any], plain: type) -> type:
        def new(_: type, *arguments: Any) -> Any:
            # An argument may itself be a stand-in, as in `defaultdict(deque)`, or hold the items.
            made = real(*map(self._class, arguments))
            filled = plain(made)
            self._containers[id(filled)] = filled, made
            return filled

        kind = type("StandIn", (), {"__new__": new})
        self._classes[kind] = real
        return kind

    def _class(self, value: Any) -> Any:
        return self._classes.get(value, value) if isinstance(value, type) else value

    def allowed(self) -> dict[str, Any]:
        names: dict[str, Any] = {f"{kind.__module__}.{kind.__name__}": kind for kind in _PLAIN}
        # Python 3.13 alone has them there.
        names |= {f"{home}.{kind.__name__}": kind for kind in _PLAIN[-4:] for home in ("pathlib", "pathlib._local")}
        names |= {"numpy.dtype": _Dtype, "numpy.ndarray": _Array}
        for core in ("numpy.core", "numpy._core"):
            names |= {f"{core}.multiarray._reconstruct": _Array, f"{core}.multiarray.scalar": _scalar}
        names["collections.deque"] = self._container(collections.deque, list)
        names["collections.defaultdict"] = self._container(collections.defaultdict, dict)
        for name in _SETTINGS:
            module, _, kind = name.rpartition(".")
            if module in sys.modules:
                names[name] = self._container(getattr(sys.modules[module], kind), collections.OrderedDict)
        return names

    def exchanged(self, value: Any) -> Any:
        """What is shared stays shared, and containers are changed in place where they can be."""
        if id(value) in self._done:
            return self._done[id(value)][1]
        if type(value) is tuple:
            self._done[id(value)] = value, tuple(map(self.exchanged, value))
            return self._done[id(value)][1]
        if isinstance(value, (type, types.FunctionType)):
            return self._class(value)
        real: Any = (
            value.real if isinstance(value, (_Array, _Dtype)) else self._containers.get(id(value), (0, value))[1]
        )
        self._done[id(value)] = value, real
        if isinstance(value, dict):
            for key, each in list(value.items()):
                real[key] = self.exchanged(each)
        elif isinstance(value, list):
            items = [self.exchanged(each) for each in value]
            real.clear()
            real.extend(items)
        elif isinstance(real, numpy.ndarray) and real.dtype.hasobject:
            for index, each in numpy.ndenumerate(real):
                real[index] = self.exchanged(each)
        # Namespaces, and the classes that the script itself has allowed.
        elif real is value and hasattr(value, "__dict__"):
            self.exchanged(vars(value))
        return real


def allow_harmless_objects() -> None:
    # Before 2.6, which added this, `weights_only` was off unless a script asked for it.
    if not hasattr(torch.serialization, "get_unsafe_globals_in_checkpoint"):
        return
    strict, unpickler = torch.load, vars(torch._weights_only_unpickler)
    scripts_own = unpickler["_get_user_allowed_globals"]
    unpickler["_get_user_allowed_globals"] = lambda: {**scripts_own(), **_ALLOWED.get({})}

    @functools.wraps(strict)
    def load(f: Any, *arguments: Any, **keywords: Any) -> Any:
        start = None if isinstance(f, (str, os.PathLike)) or not hasattr(f, "tell") else f.tell()
        try:
            return strict(f, *arguments, **keywords)
        except pickle.UnpicklingError as error:
            is_legacy = "not in the zipfile format" in str(error)
            if not is_legacy and "Weights only load failed" not in str(error):
                raise
        if start is not None:
            f.seek(start)
        if is_legacy:
            with open(f, "rb") if start is None else contextlib.nullcontext(f) as file:
                repacked = as_zip(file)
            say_once(
                "a checkpoint from before torch 1.6 is repacked in memory, so that torch reads it with weights_only"
            )
            return load(repacked, *arguments, **keywords)
        stand_ins = _StandIns()
        before = _ALLOWED.set(stand_ins.allowed())
        try:
            loaded = strict(f, *arguments, **keywords)
        finally:
            _ALLOWED.reset(before)
        say_once("torch.load also reads settings, NumPy arrays and other plain data. weights_only stays on")
        return stand_ins.exchanged(loaded)

    vars(torch)["load"] = vars(torch.serialization)["load"] = load
