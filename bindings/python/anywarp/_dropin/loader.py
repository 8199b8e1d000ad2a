"""Makes a module of the class that holds a drop-in's functions."""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from . import distribution
from .hooks import after_import
from .table import DropIn, Import, drop_in


class Finder:
    find_distributions = staticmethod(distribution.find)

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name == "pkg_resources" and distribution.is_asking(sys._getframe(1)) and not _installed(name, path):
            # Python files a module under its spec's name, so other code still finds that there is none.
            return spec_of(f"{__package__}.{name}", DropIn("distribution.PkgResources", "", is_python=True), path)
        ours = drop_in(name)
        if ours is None or (ours.when and not ours.when(Import(name, path or [], _installed(name, path)))):
            return None
        return spec_of(name, ours, path)

    def invalidate_caches(self) -> None:
        """`importlib.metadata` expects this of whatever finds distributions."""


def spec_of(name: str, ours: DropIn, path: Sequence[str] | None) -> ModuleSpec:
    loader: Any = _Loader(ours, path)
    return ModuleSpec(name, loader, origin="anywarp", is_package=ours.is_package)


def _installed(name: str, path: Sequence[str] | None) -> ModuleSpec | None:
    """What would be imported without us."""
    finders = (finder for finder in sys.meta_path if not isinstance(finder, Finder) and hasattr(finder, "find_spec"))
    return next(filter(None, (finder.find_spec(name, path) for finder in finders)), None)


class _Loader:
    def __init__(self, ours: DropIn, path: Sequence[str] | None) -> None:
        self._ours, self._path = ours, path
        self._original: ModuleType | None = None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        if self._ours.holder:
            file, _, holder = self._ours.holder.partition(".")
            members = getattr(importlib.import_module(f"{__package__}.{file}"), holder)
            names = [name for name in dir(members) if not name.startswith("_") or name == "__version__"]
            vars(module).update({name: getattr(members, name) for name in names}, __all__=names)
        if not self._ours.is_python:
            vars(module)["__getattr__"] = lambda name: self._lacking(module.__name__, name)
        if module.__name__ == distribution.NAME:
            after_import("pkg_resources", distribution.add_to)
        if module.__name__.endswith("detectron2._C"):
            # Loading a real build is what puts its functions for rotated boxes into `torch.ops`.
            with contextlib.suppress(ImportError, OSError):
                self._load_original(module.__name__)

    def _lacking(self, module: str, name: str) -> Callable[..., Any]:
        """Callers check at import that all their functions exist. One that we lack is the real build's, if that loads."""
        if name.startswith("_") or (self._ours.is_package and drop_in(f"{module}.{name}")):
            raise AttributeError(f"module {module!r} has no attribute {name!r}")

        def call(*arguments: Any, **keywords: Any) -> Any:
            try:
                function = getattr(self._load_original(module), name)
            except (ImportError, OSError, AttributeError) as error:
                raise NotImplementedError(
                    f"anywarp does not have {module}.{name}, and no build that has it can be loaded"
                ) from error
            return function(*arguments, **keywords)

        return call

    def _load_original(self, name: str) -> ModuleType:
        if self._original is None:
            spec, ours = _installed(name, self._path), sys.modules.get(name)
            if spec is None or spec.loader is None or ours is None:
                raise ImportError(f"no module {name!r} is installed")
            try:
                original = importlib.util.module_from_spec(spec)
                spec.loader.exec_module(original)
            finally:
                sys.modules[name] = ours
            self._original = original
        return self._original
