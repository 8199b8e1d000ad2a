"""What one Python file builds, compiles as it runs, and imports."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import NamedTuple

from .files import C_SUFFIXES
from .strings import UNKNOWN, literals, text_of

_BUILDERS = {"CUDAExtension", "CppExtension", "Extension", "Pybind11Extension", "CMakeExtension", "create_extension"}
_LOADERS = {"torch.utils.cpp_extension.load", "torch.utils.cpp_extension.load_inline"}
_IMPORTERS = {"importlib.import_module", "__import__"}


class Mention(NamedTuple):
    name: str
    file: PurePosixPath
    line: int
    # The names of the files that it is compiled from.
    sources: tuple[str, ...] = ()
    # What `from name import` lists.
    members: tuple[str, ...] = ()
    # It is in a function, under an `if`, or in a `try` that goes on without it.
    is_optional: bool = False


class Source:
    def __init__(self, path: PurePosixPath, tree: ast.Module) -> None:
        self.path, self._tree = path, tree
        self._nodes = sorted(
            (
                node
                for node in ast.walk(tree)
                if isinstance(node, (ast.stmt, ast.Call)) and not isinstance(node, ast.Expr)
            ),
            key=lambda node: (node.lineno, node.col_offset),
        )
        # What each imported name stands for.
        self._origins: dict[str, str] = {}
        for node in self._nodes:
            if isinstance(node, ast.ImportFrom):
                self._origins |= {each.asname or each.name: f"{node.module}.{each.name}" for each in node.names}
            elif isinstance(node, ast.Import):
                self._origins |= {each.asname: each.name for each in node.names if each.asname}

    def _callee(self, node: ast.expr) -> str:
        parts: list[str] = []
        while isinstance(node, ast.Attribute):
            parts.insert(0, node.attr)
            node = node.value
        return ".".join([self._origins.get(node.id, node.id) if isinstance(node, ast.Name) else UNKNOWN, *parts])

    def _calls(self) -> Iterator[tuple[ast.Call, dict[str, str]]]:
        """Each with the texts of the variables that are set above it."""
        known: dict[str, str] = {}
        for node in self._nodes:
            if isinstance(node, ast.Call):
                yield node, known
            elif isinstance(node, ast.Assign):
                known |= {each.id: text_of(node.value, known) for each in node.targets if isinstance(each, ast.Name)}

    def _compiled(self, name: str, call: ast.Call) -> Mention:
        sources = tuple(PurePosixPath(each).name for each in literals(call) if each.endswith(C_SUFFIXES))
        return Mention(name, self.path, call.lineno, sources)

    def _builders(self) -> set[str]:
        """With the variables that hold one. `Extension` is also the name of other things."""
        is_setup = any(
            each.startswith(("setuptools", "distutils", "Cython", "torch.utils")) for each in self._imported()
        )
        found = set(_BUILDERS) if is_setup else set()
        for node in self._nodes:
            if isinstance(node, ast.Assign):
                choices = [node.value.body, node.value.orelse] if isinstance(node.value, ast.IfExp) else [node.value]
                if any(self._callee(each).rpartition(".")[2] in found for each in choices):
                    found.update(each.id for each in node.targets if isinstance(each, ast.Name))
        return found

    def _imported(self) -> list[str]:
        plain = [each.name for node in self._nodes if isinstance(node, ast.Import) for each in node.names]
        return [*plain, *self._origins.values()]

    def _made_by(self, makers: list[ast.Call]) -> Iterator[Mention]:
        """A name that depends on a function's parameters is taken at each call of that function."""
        functions = [node for node in self._nodes if isinstance(node, ast.FunctionDef)]
        wanted = {each.name for each in functions}
        calls = (
            [
                (call, dict(known))
                for call, known in self._calls()
                if call in makers or self._callee(call.func) in wanted
            ]
            if makers
            else []
        )
        for maker, known in calls:
            if maker not in makers:
                continue
            name = next(iter([*maker.args, *(each.value for each in maker.keywords if each.arg == "name")]), None)
            used = {each.id for each in ast.walk(name or ast.Pass()) if isinstance(each, ast.Name)}
            helpers = [each for each in functions if _spans(each, maker) and used & set(_parameters(each))]
            if not helpers:
                yield self._compiled(text_of(name, known), maker)
            for helper in helpers[-1:]:
                for call, outer in calls:
                    if self._callee(call.func) == helper.name:
                        given = [*zip(_parameters(helper), call.args), *((k.arg, k.value) for k in call.keywords)]
                        texts = {key or "": text_of(value, outer) for key, value in given}
                        yield self._compiled(text_of(name, known | texts), call)

    def builds(self) -> Iterator[Mention]:
        builders = self._builders()
        calls = (node for node in self._nodes if isinstance(node, ast.Call))
        return self._made_by([call for call in calls if self._callee(call.func).rpartition(".")[2] in builders])

    def loads(self) -> Iterator[Mention]:
        calls = (node for node in self._nodes if isinstance(node, ast.Call))
        makers = [call for call in calls if self._callee(call.func) in _LOADERS]
        yield from self._made_by(makers)
        for call, known in self._calls() if "custom_ops" in self._origins else ():
            # NVIDIA's StyleGAN repositories load through a function of their own.
            if self._callee(call.func).endswith("custom_ops.get_plugin"):
                names = [*call.args, *(each.value for each in call.keywords if each.arg == "module_name"), None]
                yield self._compiled(text_of(names[0], known), call)

    def imports(self) -> Iterator[Mention]:
        """A relative name is given from the repository's root."""
        guards = [node for node in self._tree.body if _may_be_skipped(node)]
        for node in self._nodes:
            names: list[str] = []
            if isinstance(node, ast.Import):
                names = [each.name for each in node.names]
            elif isinstance(node, ast.ImportFrom):
                package = self.path.parts[: -node.level] if node.level else ()
                names = [".".join([*package, *filter(None, [node.module])])]
            elif isinstance(node, ast.Call) and node.args and self._callee(node.func) in _IMPORTERS:
                names = [name for name in [text_of(node.args[0], {})] if UNKNOWN not in name]
            for name in names:
                members = tuple(each.name for each in node.names) if isinstance(node, ast.ImportFrom) else ()
                is_optional = any(_spans(guard, node) for guard in guards)
                yield Mention(name, self.path, node.lineno, members=members, is_optional=is_optional)

    def cupy(self) -> Mention | None:
        return next((each for each in self.imports() if each.name.partition(".")[0] == "cupy"), None)

    def definitions(self) -> set[str]:
        return {node.name for node in self._nodes if isinstance(node, (ast.FunctionDef, ast.ClassDef))}

    def is_script(self) -> bool:
        """It has the usual guard, or reads its arguments as it is imported."""
        outside = (node for node in self._tree.body if not isinstance(node, (ast.FunctionDef, ast.ClassDef)))
        signs = (getattr(each, "attr", getattr(each, "value", None)) for node in outside for each in ast.walk(node))
        return any(each in ("__main__", "argv", "parse_args", "parse", "getopt") for each in signs if type(each) is str)


def _parameters(function: ast.FunctionDef) -> list[str]:
    return [each.arg for each in function.args.args]


def _spans(outer: ast.stmt, inner: ast.stmt | ast.expr) -> bool:
    return outer.lineno <= inner.lineno <= (outer.end_lineno or 0)


def _may_be_skipped(node: ast.stmt) -> bool:
    if isinstance(node, ast.Try):
        return any(not any(isinstance(each, ast.Raise) for each in handler.body) for handler in node.handlers)
    return isinstance(node, (ast.If, ast.FunctionDef, ast.ClassDef))
