"""For the launcher: gives torchvision's `deform_conv2d` our kernels, once the script imports it."""

from __future__ import annotations

import functools
from types import ModuleType
from typing import Any

from .. import _operators
from .hooks import after_import


def _replace(module: ModuleType) -> None:
    import torch

    theirs = module.deform_conv2d

    @functools.wraps(theirs)
    def deform_conv2d(input: torch.Tensor, *arguments: Any, **keywords: Any) -> Any:
        # Our doubles have no tuned kernel, and a trace is to hold an operator that other programs know.
        is_ours = (
            isinstance(input, torch.Tensor) and input.dtype is not torch.float64 and not torch._C._get_tracing_state()
        )
        return (_operators.deform_conv2d if is_ours else theirs)(input, *arguments, **keywords)

    vars(deform_conv2d)["__prepare_scriptable__"] = lambda: theirs
    vars(module)["deform_conv2d"] = deform_conv2d


def replace_deform_conv() -> None:
    """Call it before torchvision is imported."""
    after_import("torchvision.ops.deform_conv", _replace)
