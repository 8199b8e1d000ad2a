"""The devices of this process.

A forked child has none of its parent's threads, and GPU drivers do not survive a fork. So the child abandons every native
object, makes its own when it needs them, and keeps to the CPU if a driver may have been loaded.
"""

from __future__ import annotations

import ctypes
import os
import threading
import weakref
from collections import deque
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from . import _native

Native = TypeVar("Native")


class Card:
    """An NVIDIA card on which other libraries have their arrays."""

    def __init__(self, number: int) -> None:
        self.native = _native.Card(number)
        self._held: deque[tuple[_native.Event, object]] = deque()
        self._lock = threading.RLock()

    def hold(self, arrays: object, until: _native.Event) -> None:
        """Keeps `arrays` from being freed, until a later call finds the event reached."""
        with self._lock:
            while self._held and self._held[0][0].is_reached():
                self._held.popleft()
            self._held.append((until, arrays))


class _Process:
    def __init__(self, inherited_driver: bool) -> None:
        self.devices: dict[str, _native.Device] = {}
        self.cards: dict[int, Card] = {}
        self.natives: weakref.WeakKeyDictionary[PerProcess[Any], Any] = weakref.WeakKeyDictionary()
        self.lock = threading.RLock()
        self.inherited_driver = self.loaded_driver = inherited_driver

    def load_driver(self) -> None:
        if self.inherited_driver:
            raise RuntimeError(
                "this process was forked from one that had used a GPU driver, which does not survive a fork. Use "
                "backend='cpu' or 'auto' here, or start workers with multiprocessing_context='spawn'"
            )
        self.loaded_driver = True


_process = _Process(inherited_driver=False)


def _after_fork() -> None:
    global _process
    # Even freeing them could wait for a thread that is gone, so they get a reference that is never dropped.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object([_process.devices, _process.cards, list(_process.natives.values())]))
    _process = _Process(_process.loaded_driver)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def device(backend: str) -> _native.Device:
    return _process.devices.get(backend) or _open(backend)


def _open(backend: str) -> _native.Device:
    if not isinstance(backend, str):
        raise TypeError(f"backend must be a name such as 'auto' or 'cpu', not {backend!r}")
    named = (os.environ.get("ANYWARP_BACKEND") or "auto") if backend == "auto" else backend
    on_cpu = backend == "cpu" or (_process.inherited_driver and named in ("auto", "cpu"))
    # Job runners, such as Ray and torchrun, share the cores out with this.
    threads = os.environ.get("OMP_NUM_THREADS", "").strip()
    with _process.lock:
        if backend not in _process.devices:
            if not on_cpu:
                _process.load_driver()
            _process.devices[backend] = _native.Device(
                "cpu" if on_cpu else backend, int(threads) or None if threads.isdecimal() else None
            )
        return _process.devices[backend]


def card(number: int) -> Card:
    if number not in _process.cards:
        with _process.lock:
            _process.load_driver()
            _process.cards[number] = _process.cards.get(number) or Card(number)
    return _process.cards[number]


class PerProcess(Generic[Native]):
    """Has only plain settings, so it can be pickled. Each process makes the native object from them."""

    def _make(self) -> Native:
        raise NotImplementedError

    @property
    def _native(self) -> Native:
        native: Native | None = _process.natives.get(self)
        if native is None:
            with _process.lock:
                native = _process.natives.get(self)
                if native is None:
                    native = _process.natives[self] = self._make()
        return native


@dataclass(frozen=True)
class DeviceInfo:
    """A row of `anywarp devices`. Later releases may add fields."""

    index: int
    name: str
    backend: str
    """The best of `backends`."""
    backends: tuple[str, ...]
    kind: str
    driver: str


def devices() -> list[DeviceInfo]:
    """Every device on this machine, in order of preference: GPUs, the CPU, then software drivers."""
    _process.load_driver()
    return [
        DeviceInfo(index, name, backends[0], tuple(backends), kind, driver)
        for index, (name, backends, kind, driver) in enumerate(_native.devices())
    ]
