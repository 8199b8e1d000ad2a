"""Sets a process up for a script that insists on CUDA, and likewise each worker that it starts."""

from __future__ import annotations

import functools
import multiprocessing
import multiprocessing.spawn
from typing import Any

from ._dropin import install


class _Again:
    """A new worker unpickles this before it imports the script."""

    def __init__(self, has_torch: bool, has_cuda: bool) -> None:
        self.arguments = has_torch, has_cuda

    def __reduce__(self) -> tuple[Any, ...]:
        return prepare, self.arguments


@functools.cache
def prepare(has_torch: bool, has_cuda: bool) -> None:
    install()
    if has_torch:
        from .torch import _old_functions, _without_cuda

        _old_functions.revive()
        if not has_cuda:
            _without_cuda.redirect()
    usual = multiprocessing.spawn.get_preparation_data
    multiprocessing.spawn.get_preparation_data = lambda name: {**usual(name), "anywarp": _Again(has_torch, has_cuda)}
    if "forkserver" in multiprocessing.get_all_start_methods():
        # The server would otherwise import the script without any of this.
        multiprocessing.set_forkserver_preload(["torch"] * has_torch)
