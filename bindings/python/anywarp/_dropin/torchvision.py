"""For the launcher: gives torchvision's `deform_conv2d` our kernels, once the script imports it."""

from __future__ import annotations

import functools
import importlib.util
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from .. import _operators

_MODULE = "torchvision.ops.deform_conv"


def _replace(module: ModuleType) -> None:
    import torch

    theirs = module.deform_conv2d

    @functools.wraps(theirs)
    def deform_conv2d(input: torch.Tensor, *arguments: Any, **keywords: Any) -> Any:
        # Doubles would lose digits, and a trace is to hold an operator that other programs know.
        is_ours = (
            isinstance(input, torch.Tensor) and input.dtype is not torch.float64 and not torch._C._get_tracing_state()
        )
        return (_operators.deform_conv2d if is_ours else theirs)(input, *arguments, **keywords)

    vars(deform_conv2d)["__prepare_scriptable__"] = lambda: theirs
    vars(module)["deform_conv2d"] = deform_conv2d


class _Finder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != _MODULE:
            return None
        sys.meta_path.remove(self)
        spec: Any = importlib.util.find_spec(name)
        execute = spec.loader.exec_module

        def execute_and_replace(module: ModuleType) -> None:
            execute(module)
            _replace(module)

        spec.loader.exec_module = execute_and_replace
        found: ModuleSpec = spec
        return found


def replace_deform_conv() -> None:
    """Call it before torchvision is imported."""
    sys.meta_path.insert(0, _Finder())
