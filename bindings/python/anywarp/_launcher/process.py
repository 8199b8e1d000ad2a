"""Sets a process up for a script that insists on CUDA, and likewise each worker that it starts."""

from __future__ import annotations

import functools
import multiprocessing
import multiprocessing.spawn
from typing import Any, NamedTuple

from .._dropin import install
from .._dropin.hooks import after_import
from .._dropin.torchvision import replace_deform_conv
from .notes import SAID
from .old_calls import restore_calls
from .removed_names import restore_names


class Settings(NamedTuple):
    has_torch: bool
    has_cuda: bool
    shows_card: bool
    accelerate: str
    align_corners: str


class _Again:
    """A new worker unpickles this before it imports the script."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    def __reduce__(self) -> tuple[Any, ...]:
        return _prepare_worker, (self.settings, SAID)


def _prepare_worker(settings: Settings, said: set[str]) -> None:
    SAID.update(said)
    prepare(settings)


def _prepare_torch(settings: Settings) -> None:
    from . import align_corners, card, checkpoints, moved_modules, old_functions, tracing

    old_functions.revive()
    align_corners.choose_defaults(settings.align_corners)
    checkpoints.allow_harmless_objects()
    if not settings.has_cuda:
        card.simulate(is_shown=settings.shows_card)
    replace_deform_conv()
    after_import("torch._dynamo", lambda _: tracing.teach_changes(has_cuda=settings.has_cuda))
    if settings.accelerate == "always" or (settings.accelerate == "auto" and not settings.has_cuda):
        moved_modules.compile_moved_modules(only_for_gpus=settings.accelerate == "auto")


@functools.cache
def prepare(settings: Settings) -> None:
    install()
    restore_names()
    restore_calls()
    if settings.has_torch:
        _prepare_torch(settings)
    usual = multiprocessing.spawn.get_preparation_data
    multiprocessing.spawn.get_preparation_data = lambda name: {**usual(name), "anywarp": _Again(settings)}
    if "forkserver" in multiprocessing.get_all_start_methods():
        # The server would otherwise import the script without any of this.
        multiprocessing.set_forkserver_preload(["torch"] * settings.has_torch)
