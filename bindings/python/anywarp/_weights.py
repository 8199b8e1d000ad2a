"""Models by name, and from Hugging Face."""

from __future__ import annotations

import os

from . import _native


def located(given: str | os.PathLike[str], may_be_checkpoint: bool) -> tuple[str | None, str]:
    """The model's name, unless `given` is a plain path, and the absolute path of its file. It downloads that if need be."""
    name = os.fsdecode(given)
    path = os.fsdecode(_native.fetch(name, may_be_checkpoint))
    return None if path == name else name, os.path.abspath(path)


def relocated(name: str | None, path: str) -> str:
    """A pickle may be opened on a machine whose cache is empty, or elsewhere."""
    return path if name is None or os.path.exists(path) else located(name, may_be_checkpoint=True)[1]
