"""Finds the compiled extensions that a branch of the running script would use."""

from __future__ import annotations

import ast
import importlib.util
import sys
from collections.abc import Iterable, Iterator
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType
from typing import Any

from torch.autograd import Function

from ..._dropin.cpp_extension import recognise
from ..notes import is_script
from ..source import FUNCTIONS, Source, last_name, source_of


def _bound(nodes: Iterable[ast.AST]) -> Iterator[str]:
    for node in nodes:
        if isinstance(node, ast.alias):
            yield node.asname or node.name.partition(".")[0]
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id
        elif isinstance(node, ast.arg):
            yield node.arg


def _reached(block: Iterable[ast.AST], passed_over: tuple[type, ...]) -> Iterator[ast.AST]:
    for node in block:
        if not isinstance(node, passed_over):
            yield node
            yield from _reached(ast.iter_child_nodes(node), passed_over)


def _optional_names(source: Source) -> set[str]:
    """The globals that a file sets only if it can, as in `try: import extension`."""
    conditional = (each for each in source.tree.body if isinstance(each, (ast.If, ast.Try)))
    return set(_bound(node for each in conditional for node in ast.walk(each) if not source.function_around(node)))


def _built_name(call: ast.Call) -> str | None:
    """The extension's, if this looks like a call of `cpp_extension.load`."""
    given: dict[str | None, ast.expr] = dict(zip(["name", "sources"], call.args))
    given.update((each.arg, each.value) for each in call.keywords)
    name = given.get("name")
    is_build = last_name(call.func) == "load" and isinstance(given.get("sources"), (ast.List, ast.ListComp))
    return str(name.value) if is_build and isinstance(name, ast.Constant) else None


class Uses:
    """If it `is_thorough`, it follows calls and conditions. Without the globals, it sees only imports and builds."""

    def __init__(
        self, source: Source, block: list[Any], module_globals: dict[str, Any] | None, *, is_thorough: bool
    ) -> None:
        self.missing: str | None = None
        self.calls_drop_in = False
        self._is_thorough = is_thorough
        self._seen: set[int] = set()
        self._read(source, block, module_globals)

    def _read(self, source: Source, block: list[Any], module_globals: dict[str, Any] | None) -> None:
        nodes = list(_reached(block, (ast.Try,) if self._is_thorough else (ast.Try, ast.If, ast.IfExp, *FUNCTIONS)))
        function = source.function_around(block[0]) if block else None
        own = set(_bound(ast.walk(function) if function else nodes))
        optional = _optional_names(source)
        for node in nodes:
            if isinstance(node, (ast.Import, ast.ImportFrom)):
                self._import(node)
            elif isinstance(node, ast.Call) and (built := _built_name(node)):
                self.missing = self.missing if recognise(built, []) else built
            elif isinstance(node, ast.Call) and module_globals is not None:
                owner = node.func.value if isinstance(node.func, ast.Attribute) else node.func
                if isinstance(owner, ast.Name) and owner.id not in own:
                    value = module_globals.get(owner.id)
                    if value is None and owner.id in optional:
                        self.missing = owner.id
                    self._call(value, None if owner is node.func else last_name(node.func))

    def _import(self, node: ast.Import | ast.ImportFrom) -> None:
        names = [each.name for each in node.names] if isinstance(node, ast.Import) else [node.module] * (not node.level)
        for package in (str(name).partition(".")[0] for name in names):
            if package not in sys.modules and not _can_import(package):
                self.missing = package

    def _call(self, owner: Any, member: str | None) -> None:
        if isinstance(owner, ModuleType) and member is not None:
            if getattr(owner.__spec__, "origin", None) != "anywarp":
                self._call(vars(owner).get(member), None)
            elif member in vars(owner):
                self.calls_drop_in = True
            else:
                self.missing = f"{owner.__name__}.{member}"
            return
        # Such as `convolve = Convolution.apply`.
        owner = owner.__self__ if isinstance(owner, (MethodType, BuiltinMethodType)) else owner
        is_code = isinstance(owner, FunctionType) or (isinstance(owner, type) and issubclass(owner, Function))
        if not (is_code and self._is_thorough) or id(owner) in self._seen:
            return
        self._seen.add(id(owner))
        home = vars(sys.modules.get(owner.__module__, sys))
        if is_script(home) and home.get("__file__"):
            source = source_of(home["__file__"])
            for node in source.tree.body:
                if isinstance(node, (*FUNCTIONS, ast.ClassDef)) and node.name == owner.__name__:
                    self._read(source, [node], home)


def _can_import(package: str) -> bool:
    try:
        return importlib.util.find_spec(package) is not None
    except ImportError:
        return False
