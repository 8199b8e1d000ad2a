"""Chooses for the calls of `grid_sample` and `affine_grid` that leave `align_corners` out.

They behaved as with True until torch 1.3 added the argument, with False as its default.
"""

from __future__ import annotations

import ast
import functools
import sys
from collections.abc import Callable, Mapping
from typing import Any

import torch

from .eager import eager
from .notes import is_script, say_once
from .source import last_name, source_of

# Where `align_corners` is among each function's arguments.
POSITIONS = {"grid_sample": 4, "affine_grid": 2}

# Code that predates the change, by the names and constants that copies of it keep: those in the function that makes the
# call, and those anywhere in its file.
_KNOWN: list[tuple[str, set[object], set[object]]] = [
    ("PWC-Net's warp", {"grid_sample", "arange", "repeat", "max", "permute", "ones", 0.9999}, set()),
    ("vid2vid's warp", {"grid_sample", "border"}, {"get_grid", "final_grid", "resample"}),
]

_chosen = "auto"


def _words(tree: ast.AST) -> set[object]:
    nodes = list(ast.walk(tree))
    constants = {node.value for node in nodes if isinstance(node, ast.Constant)}
    return {*constants, *map(last_name, nodes), *(node.name for node in nodes if isinstance(node, ast.FunctionDef))}


def _recognised(name: str, path: str, line: int) -> str | None:
    source = source_of(path)
    for function in filter(None, map(source.function_around, source.mentions(name, line))):
        for title, in_function, in_file in _KNOWN:
            if name in in_function and in_function <= _words(function) and in_file <= _words(source.tree):
                return title
    return None


@functools.cache
def _choose(name: str, path: str, line: int) -> bool:
    if _chosen != "auto":
        return _chosen == "true"
    if title := _recognised(name, path, line):
        say_once(f"{title} in {path} gets align_corners=True, the default that it was trained with")
        return True
    say_once(
        f"{path}:{line} calls {name} without align_corners, and gets today's default, False. If it was written for a "
        "torch before 1.3, give the launcher --align-corners true. --align-corners false hides this line"
    )
    return False


def default_at(name: str, path: str, line: int, module_globals: Mapping[str, Any]) -> bool | None:
    return _choose(name, path, line) if is_script(module_globals) else None


def is_left_out(name: str, arguments: Any, keywords: Mapping[str, Any], value: Callable[[Any], Any]) -> bool:
    """`value` turns an argument into what it stands for."""
    given = [*arguments[POSITIONS[name] :], *(keywords[key] for key in keywords if key == "align_corners")]
    return len(given) < 2 and all(value(each) is None for each in given)


def _replace(name: str) -> None:
    theirs = getattr(torch.nn.functional, name)

    @functools.wraps(theirs)
    @eager
    def function(*arguments: Any, **keywords: Any) -> Any:
        if is_left_out(name, arguments, keywords, lambda each: each):
            caller, arguments = sys._getframe(1), arguments[: POSITIONS[name]]
            keywords["align_corners"] = default_at(name, caller.f_code.co_filename, caller.f_lineno, caller.f_globals)
        return theirs(*arguments, **keywords)

    vars(function)["__prepare_scriptable__"] = lambda: theirs
    setattr(torch.nn.functional, name, function)


def choose_defaults(chosen: str) -> None:
    global _chosen
    _chosen = chosen
    for name in POSITIONS:
        _replace(name)
