"""Sets a process up for a script that insists on CUDA, and likewise each worker that it starts."""

from __future__ import annotations

import functools
import multiprocessing
import multiprocessing.spawn
from typing import Any

from ._dropin import install
from ._dropin.torchvision import replace_deform_conv


class _Again:
    """A new worker unpickles this before it imports the script."""

    def __init__(self, has_torch: bool, has_cuda: bool, accelerate: str) -> None:
        self.arguments = has_torch, has_cuda, accelerate

    def __reduce__(self) -> tuple[Any, ...]:
        return prepare, self.arguments


@functools.cache
def prepare(has_torch: bool, has_cuda: bool, accelerate: str) -> None:
    install()
    if has_torch:
        from .torch import _moved_modules, _old_functions, _without_cuda

        _old_functions.revive()
        if not has_cuda:
            _without_cuda.redirect()
        replace_deform_conv()
        if accelerate == "always" or (accelerate == "auto" and not has_cuda):
            _moved_modules.compile_moved_modules(only_for_gpus=accelerate == "auto", has_cuda=has_cuda)
    usual = multiprocessing.spawn.get_preparation_data
    multiprocessing.spawn.get_preparation_data = lambda name: {
        **usual(name),
        "anywarp": _Again(has_torch, has_cuda, accelerate),
    }
    if "forkserver" in multiprocessing.get_all_start_methods():
        # The server would otherwise import the script without any of this.
        multiprocessing.set_forkserver_preload(["torch"] * has_torch)
