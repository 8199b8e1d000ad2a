"""Reads Python files, to tell which launch CuPy kernels on tensors. What a kernel computes is only decided at its launch."""

from __future__ import annotations

import ast
import glob
import linecache
import marshal
import os
import re
import warnings
from collections.abc import Iterator
from functools import lru_cache
from types import FrameType

_COMPILES = re.compile(r"RawKernel|RawModule|compile_with_cache")
# Each by its usual name, or by a trait that survives renaming.
_LOOKS = {
    "correlation": r"(?i:correlation)|__shared__[^'\"]*SIZE_3\(",
    "splatting": r"(?i:splat)|floorf?\s*\([^'\"]*atomicAdd",
    "separable convolution": r"(?i:sepconv)|(VALUE_4\([^;()]*\)\s*\*\s*){2}VALUE_4\(",
}
_IMPORTS = (ast.Import, ast.ImportFrom)


def resembled(text: str) -> list[str]:
    """The operators that the CuPy kernels in this Python source look like."""
    if "__global__" not in text or "data_ptr" not in text:
        return []
    return [name for name, look in _LOOKS.items() if re.search(look, text)]


def _read(file: str) -> str:
    return "".join(linecache.getlines(file))


def _text(frame: FrameType) -> str:
    """Code that has no file still has its names and strings."""
    return _read(frame.f_code.co_filename) or marshal.dumps(frame.f_code).decode("latin-1")


@lru_cache(maxsize=256)
def mentions_kernels(file: str) -> bool:
    return bool(re.search("cupy|__global__", _read(file)))


def _callers(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        if not frame.f_globals.get("__name__", "").startswith(("importlib", "_frozen_importlib")):
            yield frame
        frame = frame.f_back


def _statements(frame: FrameType) -> list[ast.stmt]:
    """Those that the frame is in."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            nodes = ast.walk(ast.parse(_read(frame.f_code.co_filename)))
    except (SyntaxError, ValueError):
        return []
    return [
        node for node in nodes if isinstance(node, ast.stmt) and node.lineno <= frame.f_lineno <= (node.end_lineno or 0)
    ]


def _is_optional(start: FrameType) -> bool:
    """Whether the program is prepared for this import to fail, or only asks if it would."""
    for depth, frame in enumerate(_callers(start)):
        statements = _statements(frame)
        if not any(isinstance(each, _IMPORTS) for each in statements):
            return depth == 0 and bool(statements)
        if any(
            isinstance(each, (ast.Try, ast.With)) and frame.f_lineno <= (each.body[-1].end_lineno or 0)
            for each in statements
        ):
            return True
    return False


@lru_cache(maxsize=256)
def _launches(text: str, file: str, is_optional: bool) -> bool:
    if not ("__global__" in text and _COMPILES.search(text)) and os.path.isfile(file):
        text += "".join(map(_read, glob.glob(os.path.join(glob.escape(os.path.dirname(file)), "*.py"))))
    return bool(_COMPILES.search(text) and "data_ptr" in text and (not is_optional or resembled(text)))


def asker(start: FrameType) -> FrameType | None:
    """The code that asks for CuPy, unless that is CuPy itself or anywarp."""
    frame = next(_callers(start), start)
    return None if frame.f_globals.get("__name__", "").partition(".")[0] in ("anywarp", "cupy", "cupyx") else frame


def compiles_kernels(frame: FrameType) -> bool:
    """Whether its file compiles kernels for tensors. Their text may be in the files next to it."""
    text = _text(frame)
    return bool(_COMPILES.search(text)) and _launches(text, frame.f_code.co_filename, False)


def needs_stand_in(frame: FrameType) -> bool:
    """For a frame that imports CuPy. If it can do without, it is left to that, unless its kernels look like known ones."""
    is_optional = _is_optional(frame)
    return (not is_optional or compiles_kernels(frame)) and _launches(
        _text(frame), frame.f_code.co_filename, is_optional
    )


def imports_submodule(frame: FrameType) -> bool:
    return bool(re.search(r"\b(import|from)\s+cupy\.", _text(frame)))
