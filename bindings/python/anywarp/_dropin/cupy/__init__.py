"""Runs known CuPy kernels as anywarp's operators. docs/cupy.md describes it.

Only files that launch kernels on tensors get the stand-in. For all others CuPy is what it was: the real one, or missing.
"""

from __future__ import annotations

import functools
import importlib.util
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from ..hooks import after_import
from . import sources
from .sources import resembled

__all__ = ["install", "resembled"]

# Python files a module under its spec's name. With this one, the next `import cupy` is decided anew.
_ALIAS = f"{__name__}.imported"


class _Finder:
    """It is also the loader."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        frame = sources.asker(sys._getframe(1)) if name.partition(".")[0] == "cupy" else None
        if frame is None or not sources.needs_stand_in(frame):
            return None
        from .addresses import leave_uncompiled

        leave_uncompiled(frame.f_code)
        loader: Any = self
        if name == "cupy" and not sources.imports_submodule(frame):
            return ModuleSpec(_ALIAS, loader, origin="anywarp")
        is_ours = importlib.util.find_spec(name) is None if name == "cupy" else _member(name) is not None
        return ModuleSpec(name, loader, origin="anywarp", is_package=True) if is_ours else None

    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        from .module import stand_in

        return None if spec.name == _ALIAS else stand_in() if spec.name == "cupy" else _member(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        from .module import real, stand_in

        if module.__name__ == _ALIAS:
            sys.modules[_ALIAS] = real() or stand_in()
        elif module is stand_in():
            # Libraries that find CuPy imported ask whether an array is one of its own.
            vars(module).setdefault("ndarray", type("ndarray", (), {}))


def _member(name: str) -> ModuleType | None:
    """The stand-in's submodule of that name."""
    parent, _, last = name.rpartition(".")
    found: ModuleType | None = vars(sys.modules[parent]).get(last)
    return found if type(found).__module__.startswith(__name__) else None


class _Shared(ModuleType):
    """The class of a real CuPy once it is imported, after which no import reaches the finder."""

    def __getattribute__(self, name: str) -> Any:
        if name in ("RawKernel", "RawModule", "memoize", "util", "cuda"):
            frame = sources.asker(sys._getframe(1))
            if frame and sources.compiles_kernels(frame):
                from .module import stand_in

                return getattr(stand_in(), name)
        return super().__getattribute__(name)


def _share(cupy: ModuleType) -> None:
    if type(cupy) is ModuleType:
        cupy.__class__ = _Shared


@functools.cache
def install() -> None:
    """Call it before the files with the kernels are imported."""
    after_import("cupy", _share)
    sys.meta_path.insert(0, _Finder())
