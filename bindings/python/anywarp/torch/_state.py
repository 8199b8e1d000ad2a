"""All that a module can reach, remembered so that changes to it can be found and undone."""

from __future__ import annotations

import collections
import copy
import sys
import types
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from ._objects import ABSENT, CONSTANTS, ITEMS, Key, content, is_library, is_sealed, parts, read, set_content, write

_CONTAINERS = (tuple, list, dict, set, torch.Size)
# The way to an object, as far as a reader would not write it.
_UNWRITTEN = ("_modules", "_parameters", "_buffers")


@dataclass(frozen=True)
class Slot:
    """A place that holds a value: an attribute, an item, a global or a closure's variable."""

    holder_id: int
    key: Key
    name: str = field(compare=False)
    before: Any = field(compare=False)
    holder: Any = field(compare=False)
    root: Any = field(compare=False)
    path: tuple[Key, ...] = field(compare=False)

    def _holder(self) -> Any:
        """The one that is there now, since callers replace the dicts and lists that hooks fill."""
        holder = self.root
        for key in self.path:
            holder = read(holder, key)
        return self.holder if holder is ABSENT else holder

    def get(self) -> Any:
        return read(self._holder(), self.key)

    def set(self, value: Any) -> None:
        write(self._holder(), self.key, value)


class Value:
    """An object that a call made, as the tensors in it and the form of all the rest."""

    def __init__(self, value: Any, state: State) -> None:
        self._value = value
        self.tensors: list[Tensor] = []
        self.form: list[Any] = []
        # Whether it is only constants, in Python's own containers.
        self.is_plain = True
        # The objects in it besides those and tensors.
        self.objects: list[Any] = []
        self._shared: dict[int, Any] = {}
        self._visit(value, state, {})

    def _visit(self, value: Any, state: State, seen: dict[int, int]) -> None:
        self.is_plain &= isinstance(value, CONSTANTS) or type(value) in _CONTAINERS
        if isinstance(value, Tensor):
            self.tensors.append(value)
            self.form.append((tuple(value.shape), value.dtype))
        elif isinstance(value, CONSTANTS):
            self.form.append(repr(value))
        elif not isinstance(value, tuple) and (state.has(value) or isinstance(value, type) or is_sealed(value)):
            self._shared[id(value)] = value
            self.form.append(id(value))
        elif not isinstance(value, tuple) and id(value) in seen:
            self.form.append(seen[id(value)])
        else:
            seen[id(value)] = len(self.form)
            self.objects += [value] * (type(value) not in _CONTAINERS)
            self.form.append((type(value), content(value)))
            for (_, name), part in parts(value).items():
                if part is not type(value):
                    self._visit(name, state, seen)
                    self._visit(part, state, seen)

    def rebuilt(self, tensors: Sequence[Tensor]) -> Any:
        """A copy that has these tensors."""
        return copy.deepcopy(self._value, self._shared | dict(zip(map(id, self.tensors), tensors)))


def version(tensor: Tensor) -> int:
    """Counts the writes into a tensor and its views."""
    return 0 if tensor.is_inference() else tensor._version


def layout(tensor: Tensor) -> tuple[Any, ...]:
    return tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype, tensor.requires_grad


def is_equal(first: Tensor, second: Tensor) -> bool:
    """NaN equals NaN."""
    if (first.shape, first.dtype, first.device) != (second.shape, second.dtype, second.device):
        return False
    return torch.equal(first, second) or bool(((first == second) | (first.isnan() & second.isnan())).all())


def _has_memory(tensor: Tensor) -> bool:
    """The fake tensors that an earlier export left in a hook's dict have none."""
    is_wrapper = type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__ or torch.nn.parameter.is_lazy(tensor)
    return not is_wrapper and tensor.layout is torch.strided and not (tensor.is_meta or tensor.is_nested)


class _SavedTensor:
    def __init__(self, tensor: Tensor, name: str, earlier: _SavedTensor | None) -> None:
        self.tensor, self.name, self._memory = tensor, name, tensor.detach()
        self._layout, self._version = layout(tensor), version(tensor)
        self._values: Tensor = earlier._values if earlier and not earlier.is_written() else self._memory.clone()

    def is_written(self) -> bool:
        is_same = (layout(self.tensor), version(self.tensor)) == (self._layout, self._version)
        return not (is_same and is_equal(self._memory, self._values))

    def restore(self) -> None:
        with torch.inference_mode(self.tensor.is_inference()):
            if layout(self.tensor) != self._layout:
                self.tensor.data = self._memory
                self.tensor.requires_grad_(self._layout[-1])
            if not is_equal(self._memory, self._values):
                self._memory.data.copy_(self._values)
        self._version = version(self.tensor)


@dataclass
class _SavedObject:
    value: Any
    name: str
    parent: _SavedObject | None
    key: Key
    parts: dict[Key, Any]
    content: bytes | None = None
    # Of a file's globals, `parts` has only those that were asked for.
    is_globals: bool = False

    def changed_keys(self) -> list[Key]:
        now = {key: read(self.value, key) for key in self.parts} if self.is_globals else parts(self.value)
        keys = [key for key in self.parts | now if now.get(key, ABSENT) is not self.parts.get(key, ABSENT)]
        if keys and isinstance(self.value, (list, collections.deque)):
            items = [key for key in keys if key[0] == "item"]
            if len(now) != len(self.parts) or len(items) == len(self.value):
                return [ITEMS, *(key for key in keys if key[0] != "item")]
        # An import cannot be undone.
        return [key for key in keys if not (self.is_globals and isinstance(now[key], types.ModuleType))]

    def before(self, key: Key) -> Any:
        if key == ITEMS:
            return [part for (way, _), part in self.parts.items() if way == "item"]
        return self.parts.get(key, ABSENT)

    def name_of(self, key: Key) -> str:
        way, name = key
        if self.is_globals:
            return str(name)
        if way == "item" and self.parent and self.key == ("field", "__closure__"):
            return str(self.parent.value.__code__.co_freevars[name])
        if way == "attribute" or (way == "item" and self.key[1] in _UNWRITTEN):
            return self.name if name in _UNWRITTEN else f"{self.name}.{name}"
        return f"{self.name}[{name!r}]" if way == "item" and isinstance(name, (str, int)) else self.name

    def slot(self, key: Key) -> Slot:
        root, path = self, []
        while root.parent:
            path.append(root.key)
            root = root.parent
        return Slot(id(self.value), key, self.name_of(key), self.before(key), self.value, root.value, (*path[::-1],))

    def restore(self) -> None:
        keys = self.changed_keys()
        for key in keys:
            write(self.value, key, self.before(key))
        if keys and isinstance(self.value, dict) and not self.is_globals:
            # A key that came back is now last, and hooks run in their order.
            order = [name for way, name in self.parts if way == "item"]
            if list(map(id, order)) != list(map(id, dict.keys(self.value))):
                for name in order:
                    self.value[name] = self.value.pop(name)
        if self.content is not None and content(self.value) != self.content:
            set_content(self.value, self.content)


class State:
    """The objects that can be reached from some roots, through attributes, items, classes and closures."""

    def __init__(self, roots: dict[str, Any], earlier: State | None = None) -> None:
        """Tensors that have not changed since an `earlier` state are not copied again."""
        self._objects: dict[int, _SavedObject] = {}
        self._tensors: dict[int, _SavedTensor] = {}
        self._earlier: dict[int, _SavedTensor] = earlier._tensors if earlier else {}
        self._files: dict[int, dict[str, Any]] = {}
        for name, root in roots.items():
            self._walk([(root, name, None, ITEMS)])

    def _walk(self, found: Iterable[tuple[Any, str, _SavedObject | None, Key]]) -> None:
        waiting = collections.deque(found)
        while waiting:
            value, name, parent, key = waiting.popleft()
            if isinstance(value, types.ModuleType) and not is_library(vars(value)):
                self._files[id(value)] = vars(value)
            if id(value) in self._objects or is_sealed(value):
                continue
            saved = self._objects[id(value)] = _SavedObject(value, name, parent, key, parts(value), content(value))
            if isinstance(value, Tensor) and _has_memory(value):
                self._tensors[id(value)] = _SavedTensor(value, name, self._earlier.get(id(value)))
            waiting += [
                (part, saved.name_of(key), saved, key)
                for key, part in saved.parts.items()
                if not isinstance(part, CONSTANTS)
            ]

    def add_globals(self, code: types.CodeType, namespace: dict[str, Any]) -> None:
        """Those that this code names, in its own file or in one that it may have imported. Call it before the code runs."""
        if is_library(namespace):
            return
        names = [*code.co_names, *(each for each in code.co_consts if isinstance(each, str) and each.isidentifier())]
        self._walk((sys.modules[name], name, None, ITEMS) for name in code.co_names if name in sys.modules)
        self._add_names(namespace, names)
        done: set[int] = set()
        while files := self._files.keys() - done:
            done |= files
            for file in files:
                self._add_names(self._files[file], names)

    def _add_names(self, namespace: dict[str, Any], names: list[str]) -> None:
        saved = self._objects.setdefault(id(namespace), _SavedObject(namespace, "", None, ITEMS, {}, is_globals=True))
        if saved.is_globals:
            new = {("item", name): namespace.get(name, ABSENT) for name in names if ("item", name) not in saved.parts}
            saved.parts |= new
            self._walk((part, key[1], saved, key) for key, part in new.items() if not key[1].startswith("__"))

    def has(self, value: Any) -> bool:
        return id(value) in self._objects

    def slot(self, holder: Any, key: Key) -> Slot:
        return self._objects[id(holder)].slot(key)

    def changed_slots(self) -> Iterator[Slot]:
        return (saved.slot(key) for saved in self._objects.values() for key in saved.changed_keys())

    def written_tensors(self) -> dict[str, Tensor]:
        return {saved.name: saved.tensor for saved in self._tensors.values() if saved.is_written()}

    def changed_contents(self) -> list[str]:
        """The names of the arrays, iterators and random generators that have changed."""
        return [saved.name for saved in self._objects.values() if saved.content not in (None, content(saved.value))]

    def restore(self) -> None:
        for tensor in self._tensors.values():
            tensor.restore()
        for saved in self._objects.values():
            saved.restore()
