"""The text that an expression has, as far as that shows without running it."""

from __future__ import annotations

import ast
import re
from collections.abc import Mapping

UNKNOWN = "?"
# The longest that a module's name is taken to be.
_MOST_CHARACTERS = 300


def text_of(node: ast.AST | None, known: Mapping[str, str], depth: int = 20) -> str:
    """`known` has the variables' texts. Any other part becomes `UNKNOWN`."""

    def part(inner: ast.AST) -> str:
        return text_of(inner, known, depth - 1) if depth else UNKNOWN

    def filled(template: ast.AST, gap: str, values: list[ast.expr]) -> str:
        rest = iter(values)
        return re.sub(gap, lambda _: part(next(rest, ast.Constant(None))), part(template))

    found = UNKNOWN
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        found = node.value
    elif isinstance(node, ast.Name):
        found = known.get(node.id, UNKNOWN)
    elif isinstance(node, ast.JoinedStr):
        found = "".join(part(each.value if isinstance(each, ast.FormattedValue) else each) for each in node.values)
    elif isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
        found = part(node.left) + part(node.right)
    elif isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mod):
        found = filled(node.left, "%s", node.right.elts if isinstance(node.right, ast.Tuple) else [node.right])
    elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr == "format":
        found = filled(node.func.value, r"\{\w*\}", node.args)
    return found[:_MOST_CHARACTERS]


def literals(node: ast.AST) -> list[str]:
    return [each.value for each in ast.walk(node) if isinstance(each, ast.Constant) and isinstance(each.value, str)]
