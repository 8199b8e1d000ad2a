"""Finds a repository's source files, and parses the Python among them."""

from __future__ import annotations

import ast
import contextlib
import os
import re
import time
import warnings
from collections import deque
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

C_SUFFIXES = (".cpp", ".cc", ".c", ".cu", ".pyx")
_NOT_ITS_OWN = ("__pycache__", "node_modules", "site-packages", "dist-packages")
# Anything larger is data.
_MOST_BYTES = 1 << 20
# What the parser raises for text that is not today's Python, or is nested too deeply.
_UNPARSABLE = (SyntaxError, ValueError, RecursionError, MemoryError)
_TOKEN = re.compile(
    r"""(?s)('''|\"\"\")(?:\\.|[^\\])*?(?:\1|\Z)|(["'])(?:\\.|[^\\\n])*?(?:\2|(?=\n)|\Z)|#[^\n]*|\\\n|[][(){}\n]"""
)


class Files:
    """Paths are relative to the root, and the shallow ones come first. Links to folders are not followed."""

    def __init__(self, root: Path, seconds: float) -> None:
        self.root, self._start, self._seconds = root, time.monotonic(), seconds
        self.is_complete = True
        self.unread: list[PurePosixPath] = []
        self.paths = sorted(self._walk(), key=lambda path: (len(path.parts), path))

    def _has_time(self, share: float) -> bool:
        has_time = time.monotonic() - self._start < share * self._seconds
        self.is_complete &= has_time
        return has_time

    def _walk(self) -> Iterator[PurePosixPath]:
        """A folder goes to the back of the queue after each thousand entries, so that a dataset holds up nothing."""
        folders = deque([(PurePosixPath(), self._entries(PurePosixPath()))])
        while folders and self._has_time(0.4):
            folder, entries = folders.popleft()
            for count, entry in enumerate(entries):
                if entry.is_dir(follow_symlinks=False):
                    if not entry.name.startswith(".") and entry.name not in _NOT_ITS_OWN:
                        folders.append((folder / entry.name, self._entries(folder / entry.name)))
                elif entry.name.endswith((".py", *C_SUFFIXES)) and os.path.isfile(entry.path):
                    yield folder / entry.name
                if count == 1000:
                    folders.append((folder, entries))
                    break

    def _entries(self, folder: PurePosixPath) -> Iterator[os.DirEntry[str]]:
        is_environment = any(os.path.exists(self.root / folder / mark) for mark in ("pyvenv.cfg", "conda-meta"))
        if is_environment and folder.parts:
            return
        try:
            with os.scandir(self.root / folder) as entries:
                yield from entries
        except OSError:
            self.unread.append(folder)

    def python(self, having: bytes = b"") -> Iterator[tuple[PurePosixPath, ast.Module]]:
        """The files that have these bytes."""
        for path in self.paths:
            if path.suffix == ".py" and self._has_time(1):
                try:
                    with open(self.root / path, "rb") as file:
                        content = file.read(_MOST_BYTES + 1)
                except OSError:
                    self.unread.append(path)
                    continue
                if len(content) > _MOST_BYTES:
                    self.unread.append(path)
                elif having in content:
                    yield path, _parse(content)


def _parse(content: bytes) -> ast.Module:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return ast.parse(content)
        except _UNPARSABLE:
            text = "\n".join(content.decode("utf-8-sig", "replace").splitlines())
            return ast.Module(list(_statements(text + "\n")), [])


def _statements(text: str) -> Iterator[ast.stmt]:
    """Those that parse by themselves, as most of Python 2's do."""
    start, line, depth = 0, 0, 0
    for token in _TOKEN.finditer(text):
        depth = max(0, depth + (token[0] in ("(", "[", "{")) - (token[0] in (")", "]", "}")))
        if token[0] == "\n" and depth == 0:
            statement = re.sub(r"^\s*(?:(?:try|else|except[^:\n]*):\s*)?", "", text[start : token.start()])
            with contextlib.suppress(*_UNPARSABLE):
                tree = ast.parse(statement + " pass" * statement.rstrip().endswith(":"))
                yield from ast.increment_lineno(tree, line).body
            start, line = token.end(), line + text.count("\n", start, token.end())
