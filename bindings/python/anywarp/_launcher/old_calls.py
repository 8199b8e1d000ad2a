"""Calls that still exist, but no longer do what old scripts expect."""

from __future__ import annotations

import functools
import multiprocessing
import os
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy

from .._dropin.hooks import after_import
from .notes import is_script, say_once


class _Single(numpy.ndarray):  # type: ignore[type-arg]
    """An array of one element that `int` and `float` take, as they took any before NumPy 2.4."""

    def __int__(self) -> int:
        return int(self._number())

    def __float__(self) -> float:
        return float(self._number())

    def _number(self) -> Any:
        if self.ndim:
            say_once("int() and float() take a single number that was read with numpy.fromfile or frombuffer")
        return self.item()

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else array.view(_Single if array.size == 1 else numpy.ndarray)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return numpy.asarray(self).__reduce_ex__(protocol)


def _with_single_numbers(read: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(read)
    def reader(*arguments: Any, **keywords: Any) -> Any:
        array, caller = read(*arguments, **keywords), sys._getframe(1).f_globals
        is_ours = array.size == 1 and is_script(caller) and not str(caller.get("__name__")).startswith("numpy.")
        return array.view(_Single) if is_ours else array

    return reader


def _default_loader(yaml: ModuleType) -> None:
    strict = yaml.load

    @functools.wraps(strict)
    def load(stream: Any, Loader: Any = None) -> Any:
        if Loader is None:
            say_once("yaml.load without a Loader uses FullLoader, as it did before PyYAML 6")
        return strict(stream, Loader or yaml.FullLoader)

    if hasattr(yaml, "FullLoader"):
        vars(yaml)["load"] = load


def _next_method(loaders: ModuleType) -> None:
    loaders._BaseDataLoaderIter.next = lambda batches: next(batches)


def _fork_workers() -> None:
    """Scripts for Linux often have no `__main__` guard, or datasets that cannot be pickled. Their own choice still counts."""
    contexts: Any = multiprocessing.context
    contexts._default_context._default_context = multiprocessing.get_context("fork")
    os.register_at_fork(before=lambda: say_once("workers start by fork, the default before Python 3.14"))


def restore_calls() -> None:
    if multiprocessing.get_all_start_methods()[0] == "forkserver":
        _fork_workers()
    if tuple(map(int, numpy.__version__.split(".")[:2])) >= (2, 4):
        for name in ("fromfile", "frombuffer"):
            setattr(numpy, name, _with_single_numbers(getattr(numpy, name)))
    after_import("yaml", _default_loader)
    after_import("torch.utils.data.dataloader", _next_method)
