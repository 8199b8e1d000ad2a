"""Stands in for compiled extensions. `table.py` lists them, and the other modules have their functions."""

from __future__ import annotations

import sys

from . import cupy
from .cpp_extension import replace_load
from .hooks import after_import
from .loader import Finder


def install() -> None:
    """Makes the supported extensions importable, ahead of any build of them. Call it before they are imported."""
    if not any(isinstance(finder, Finder) for finder in sys.meta_path):
        sys.meta_path.insert(0, Finder())
        after_import("torch.utils.cpp_extension", replace_load)
        cupy.install()
