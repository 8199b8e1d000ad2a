"""The state of many threads that run in step. A value is an array with an entry for each, or one number for all."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy
from numpy.typing import NDArray

from .syntax import Refusal

Value = Any
Integers = NDArray[numpy.int64]

_MOST_ELEMENTS = 1 << 23


class Lanes:
    """The threads that have reached a statement."""

    def __init__(self, ids: Integers, parent: Lanes | None = None, places: Value = None) -> None:
        self.ids, self._parent = ids, parent
        self._places = {parent: places}

    def where(self, condition: Value) -> Lanes | None:
        if not isinstance(condition, numpy.ndarray):
            return self if condition else None
        (places,) = condition.nonzero()
        if len(places) == len(self.ids):
            return self
        return Lanes(self.ids[places], self, places) if len(places) else None

    def within(self, outer: Lanes) -> Value:
        """Where these are among the threads of an enclosing statement."""
        if outer not in self._places:
            assert self._parent is not None
            self._places[outer] = self._parent.within(outer)[self._places[self._parent]]
        return self._places[outer]

    def spread(self, value: Value) -> Value:
        return value if isinstance(value, numpy.ndarray) else numpy.full(len(self.ids), value)


class Holder:
    """What holds values. `sources` are the holders whose values may flow into it."""

    def __init__(self, kind: str) -> None:
        self.kind = kind
        self.sources: set[Holder] = set()


class Variable(Holder):
    """Its arrays are never changed in place, so that one which is the same object has the same values."""

    def start(self, lanes: Lanes, value: Value) -> None:
        self._lanes = self._last_lanes = lanes
        self._value = self._last = value

    def get(self, lanes: Lanes) -> Value:
        if lanes is self._lanes or not isinstance(self._value, numpy.ndarray):
            return self._value
        if lanes is not self._last_lanes:
            self._last_lanes, self._last = lanes, self._value[lanes.within(self._lanes)]
        return self._last

    def set(self, lanes: Lanes, value: Value) -> None:
        self._last_lanes, self._last = lanes, value
        if lanes is self._lanes:
            self._value = value
        else:
            self._value = self._lanes.spread(self._value).copy()
            self._value[lanes.within(self._lanes)] = value


class Memory(Holder):
    def load(self, lanes: Lanes, at: Value) -> Value:
        raise Refusal("it reads through a null pointer")

    def store(self, lanes: Lanes, at: Value, value: Value) -> None:
        raise Refusal("it writes through a null pointer")

    def add(self, lanes: Lanes, at: Value, value: Value, is_atomic: bool) -> None:
        self.store(lanes, at, self.load(lanes, at) + value)


class Scratch(Memory):
    """An array that a kernel declares. There is one for each owner, which is a thread or a block."""

    def start(self, owners: Integers, size: int) -> None:
        count = int(owners[-1]) + 1
        if not 0 <= size * count <= _MOST_ELEMENTS:
            raise Refusal(f"it declares an array of {size} elements")
        self._starts, self._size = owners * size, size
        self._values = numpy.full(count * size, numpy.nan) if self.kind != "int" else numpy.zeros(count * size, "i8")

    def _places(self, lanes: Lanes, at: Value) -> Value:
        least, most = (at.min(), at.max()) if isinstance(at, numpy.ndarray) else (at, at)
        if least < 0 or most >= self._size:
            raise Refusal("it goes past the end of an array of its own")
        return (self._starts if len(lanes.ids) == len(self._starts) else self._starts[lanes.ids]) + at

    def load(self, lanes: Lanes, at: Value) -> Value:
        return self._values[self._places(lanes, at)]

    def store(self, lanes: Lanes, at: Value, value: Value) -> None:
        places = self._places(lanes, at)
        self._values[places] = value
        if isinstance(value, numpy.ndarray) and (abs(self._values[places] - value) > 0).any():
            raise Refusal("its threads overwrite each other's shared memory")

    def add(self, lanes: Lanes, at: Value, value: Value, is_atomic: bool) -> None:
        if is_atomic:
            numpy.add.at(self._values, self._places(lanes, at), value)
        else:
            super().add(lanes, at, value, is_atomic)


class Writes(NamedTuple):
    """What a run did to a tensor: the places in rising order, and what each was set to or had added."""

    places: Integers
    values: NDArray[numpy.float64]
    is_added: bool


class Argument(Memory):
    """A tensor. Its values are made up when they are read, and writes are only noted, so its size costs nothing."""

    def __init__(self, kind: str) -> None:
        super().__init__(kind)
        self.is_read = self.is_written = False

    def start(self, content: Callable[[Value], Value]) -> None:
        self._content, self._count = content, 0
        self._log: list[tuple[Value, ...]] = []

    def load(self, lanes: Lanes, at: Value) -> Value:
        return self._content(lanes.spread(at))

    def _note(self, lanes: Lanes, *columns: Value) -> None:
        self._count += len(lanes.ids)
        if self._count > _MOST_ELEMENTS:
            raise Refusal("its threads write too much to be checked")
        self._log.append((lanes.ids, *map(lanes.spread, columns)))

    def store(self, lanes: Lanes, at: Value, value: Value) -> None:
        self._note(lanes, at, value, True, False)

    def add(self, lanes: Lanes, at: Value, value: Value, is_atomic: bool) -> None:
        self._note(lanes, at, value, False, is_atomic)

    def writes(self) -> Writes | None:
        """None if the outcome depends on the threads' order, or if some places are set and others added to."""
        if not self._log:
            return Writes(numpy.zeros(0, "i8"), numpy.zeros(0), True)
        columns = [numpy.concatenate(column) for column in zip(*self._log)]
        order = numpy.argsort(columns[1], kind="stable")
        threads, places, values, is_store, is_atomic = (column[order] for column in columns)
        unique, starts, group = numpy.unique(places, return_index=True, return_inverse=True)
        is_raced = numpy.logical_or.reduceat(threads != threads[starts][group], starts)[group] & ~is_atomic
        steps = numpy.arange(len(places))
        last_store = numpy.maximum.reduceat(numpy.where(is_store, steps, -1), starts)
        totals = numpy.add.reduceat(numpy.where(steps >= last_store[group], values, 0.0), starts)
        is_harmless = is_store & (values == totals[group])
        if (is_raced & ~is_harmless).any() or (is_store.any() and last_store.min() < 0):
            return None
        return Writes(unique, totals, not is_store.any())
