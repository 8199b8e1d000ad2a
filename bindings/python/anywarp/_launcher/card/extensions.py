"""Finds the compiled extensions, and the parts of CUDA that are not simulated, that a branch of the script would use."""

from __future__ import annotations

import ast
import importlib.util
import shutil
import sys
from collections.abc import Iterable, Iterator
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType
from typing import Any

from torch.autograd import Function

from ..._dropin.cpp_extension import recognise
from ..notes import is_script
from ..source import FUNCTIONS, Source, last_name, source_of

_NOT_SIMULATED = """cuda.CUDAGraph cuda.make_graphed_callables cuda.cudart cuda.memory_snapshot cuda.memory_usage
    nccl.version"""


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


def _optional_names(source: Source, line: int) -> set[str]:
    """The globals that a file sets before this line only if it can, as in `try: import extension`."""
    earlier = (each for each in source.tree.body if (each.end_lineno or 0) < line)
    conditional = (each for each in earlier if isinstance(each, (ast.If, ast.Try)))
    return set(_bound(node for each in conditional for node in ast.walk(each) if not source.function_around(node)))


def _built_name(call: ast.Call) -> str | None:
    """The extension's, if this looks like a call of `cpp_extension.load`."""
    given: dict[str | None, ast.expr] = dict(zip(["name", "sources"], call.args))
    given.update((each.arg, each.value) for each in call.keywords)
    name = given.get("name")
    is_build = last_name(call.func) == "load" and isinstance(given.get("sources"), (ast.List, ast.ListComp))
    return str(name.value) if is_build and isinstance(name, ast.Constant) else None


def _real_cuda(source: Source, node: ast.AST) -> str | None:
    """What it needs that only a real card has. The versions are None without one, which is harmless to print."""
    parent = source.parents.get(node)
    if isinstance(node, ast.Call):
        name = ".".join(ast.unparse(node.func).split(".")[-2:])
        if name == "cudnn.version":
            is_ordered = isinstance(parent, ast.Compare) and isinstance(
                parent.ops[0], (ast.Lt, ast.LtE, ast.Gt, ast.GtE)
            )
            return "cuDNN's version" if is_ordered else None
        return name if name in _NOT_SIMULATED.split() else None
    if isinstance(node, ast.Attribute) and node.attr == "cuda" and last_name(node.value) == "version":
        is_parsed = isinstance(parent, ast.Call) and last_name(parent.func) in ("float", "parse", "Version")
        return "CUDA's version" if is_parsed or isinstance(parent, (ast.Attribute, ast.Subscript)) else None
    is_command = isinstance(node, ast.Constant) and str(node.value).startswith("nvidia-smi")
    return "nvidia-smi" if is_command and not shutil.which("nvidia-smi") else None


class Uses:
    """If it `is_thorough`, it follows calls and conditions. The file has run up to `line`."""

    def __init__(
        self, source: Source, block: list[Any], module_globals: dict[str, Any], line: int, *, is_thorough: bool
    ) -> None:
        self.missing: str | None = None
        self.calls_drop_in = False
        self._is_thorough = is_thorough
        self._seen: set[int] = set()
        self._read(source, block, module_globals, line)

    def _read(self, source: Source, block: list[Any], module_globals: dict[str, Any], line: int = sys.maxsize) -> None:
        nodes = list(_reached(block, (ast.Try,) if self._is_thorough else (ast.Try, ast.If, ast.IfExp, *FUNCTIONS)))
        function = source.function_around(block[0]) if block else None
        own = set(_bound(ast.walk(function) if function else nodes))
        optional = _optional_names(source, line)
        for node in nodes:
            if isinstance(node, (ast.Import, ast.ImportFrom)):
                self._import(node)
            elif needed := _real_cuda(source, node):
                self.missing = needed
            elif isinstance(node, ast.Call) and (built := _built_name(node)):
                self.missing = self.missing if recognise(built, []) else built
            elif isinstance(node, ast.Call):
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
