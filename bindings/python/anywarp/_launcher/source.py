"""The syntax around a line of the running script."""

from __future__ import annotations

import ast
import functools
import linecache
import warnings
from collections.abc import Iterator

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


class Source:
    """It is empty if the file cannot be read."""

    def __init__(self, path: str) -> None:
        try:
            with warnings.catch_warnings():
                # Python has already warned of old escapes in strings.
                warnings.simplefilter("ignore")
                self.tree = ast.parse("".join(linecache.getlines(path)))
        except (SyntaxError, ValueError):
            self.tree = ast.parse("")
        self.parents = {child: node for node in ast.walk(self.tree) for child in ast.iter_child_nodes(node)}

    def mentions(self, name: str, line: int) -> list[ast.AST]:
        """The variables and attributes of this name on this line."""
        return [
            node
            for node in self.parents
            if isinstance(node, (ast.Name, ast.Attribute))
            and last_name(node) == name
            and node.lineno <= line <= (node.end_lineno or node.lineno)
        ]

    def around(self, node: ast.AST) -> Iterator[ast.AST]:
        """From the inside out."""
        while node in self.parents:
            node = self.parents[node]
            yield node

    def function_around(self, node: ast.AST) -> ast.AST | None:
        return next((each for each in self.around(node) if isinstance(each, FUNCTIONS)), None)

    def after(self, statement: ast.stmt) -> list[ast.stmt]:
        """The rest of its block."""
        fields = (value for _, value in ast.iter_fields(self.parents[statement]))
        block: list[ast.stmt] = next(value for value in fields if isinstance(value, list) and statement in value)
        return block[block.index(statement) + 1 :]


def last_name(node: ast.AST) -> str | None:
    """The `c` of `c` and of `a.b.c`."""
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else None


source_of = functools.cache(Source)
