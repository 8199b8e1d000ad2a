"""Has AOTAutograd keep the passes that it has traced, in anywarp's cache folder. A later start then skips that work."""

from __future__ import annotations

import contextlib
import functools
import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from torch._functorch._aot_autograd.autograd_cache import AOTAutogradCache

from ... import _native

# Earlier ones can store only what Inductor has made.
_OLDEST = "2.10"


@functools.cache
def _sources() -> str:
    """They decide what is traced, and how it is stored."""
    files = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


@contextlib.contextmanager
def caching(examples: Sequence[Any], key: object) -> Iterator[None]:
    """PyTorch's key has the graph, its inputs and PyTorch's settings. `key` is whatever else the passes hold."""
    config: Any = torch._functorch.config
    folder, sides = _native.cache_folder(), [side for each in examples for side in getattr(each, "shape", [each])]
    if folder is None or torch.__version__ < _OLDEST or not all(type(side) is int for side in sides):
        with config.patch(enable_autograd_cache=False, enable_remote_autograd_cache=False):
            yield
        return
    settings = config.patch(
        bundled_autograd_cache=True,
        force_non_lazy_backward_lowering=True,
        autograd_cache_allow_custom_autograd_functions=True,
        enable_remote_autograd_cache=False,
    )
    tag = torch.compiler.config.patch(cache_key_tag=f"anywarp {_native.VERSION} {_sources()} {key}")  # type: ignore[attr-defined]
    with settings, tag, patch.object(AOTAutogradCache, "_get_tmp_dir", lambda: str(Path(folder) / "graphs")):
        yield
