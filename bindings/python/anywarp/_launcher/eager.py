"""Keeps PyTorch's compiler out of the launcher's bookkeeping."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import torch

from ..torch._backend import too_old

Function = TypeVar("Function", bound=Callable[..., Any])

is_compiling: Callable[[], bool] = (lambda: False) if too_old() else torch.compiler.is_compiling


def eager(function: Function) -> Function:
    """The compiler does not start on this function or on those that it calls, but may read it as a part of its caller."""
    if too_old() is None:
        frames: Any = torch._C._dynamo.eval_frame
        skip = frames._FrameAction.SKIP
        frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
    return function
