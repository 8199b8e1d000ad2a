"""Reads the line that asks about CUDA, to learn whether only one answer lets the script go on."""

from __future__ import annotations

import ast
import operator
from typing import Any

from ..notes import say_once
from ..source import Source, last_name, source_of
from .extensions import Uses

_QUESTIONS = ("is_cuda", "is_available", "device_count")
_COMPARISONS = {
    **dict.fromkeys([ast.Eq, ast.Is], operator.eq),
    **dict.fromkeys([ast.NotEq, ast.IsNot], operator.ne),
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_KNOWN: dict[tuple[str, str, int], bool | None] = {}


def _condition(source: Source, question: ast.AST) -> tuple[ast.AST, bool] | None:
    """The `if` or `assert` that the answer decides, and whether a yes makes its condition true."""
    inner, is_positive = question, True
    for node in source.around(question):
        if isinstance(node, (ast.If, ast.IfExp, ast.Assert)):
            return (node, is_positive) if node.test is inner else None
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            is_positive = not is_positive
        elif isinstance(node, ast.Compare):
            compare, other = _COMPARISONS.get(type(node.ops[0])), getattr(node.comparators[0], "value", None)
            if compare is None or not isinstance(other, int) or compare(1, other) == compare(0, other):
                return None
            is_positive = is_positive == compare(1, other)
        elif isinstance(node, ast.Call):
            if node.func is not inner and last_name(node.func) != "all":
                return None
        elif not isinstance(node, (ast.BoolOp, ast.GeneratorExp, ast.ListComp)):
            return None
        inner = node
    return None


def _branches(source: Source, node: ast.AST, is_positive: bool) -> tuple[list[Any], list[Any]]:
    """What runs only after a yes, and what only after a no."""
    if isinstance(node, ast.IfExp):
        taken: list[Any] = [node.body]
        other: list[Any] = [node.orelse]
    elif isinstance(node, ast.If):
        leaves = isinstance(node.body[-1], (ast.Return, ast.Raise, ast.Continue))
        taken, other = node.body, node.orelse or (source.after(node) if leaves else [])
    else:
        taken, other = [], [ast.Raise()]
    return (taken, other) if is_positive else (other, taken)


def _gives_up(source: Source, block: list[Any]) -> bool:
    """Whether it does no more than complain, if there is no card."""
    for statement in block:
        if isinstance(statement, ast.If):
            questions = (each for each in ast.walk(statement.test) if last_name(each) in _QUESTIONS)
            conditions = filter(None, (_condition(source, each) for each in questions))
            return any(_gives_up(source, _branches(source, *each)[1]) for each in conditions)
        if isinstance(statement, ast.Assert):
            return isinstance(statement.test, ast.Constant) and not statement.test.value
        if not isinstance(statement, ast.Expr):
            return isinstance(statement, ast.Raise)
        if isinstance(statement.value, ast.Call) and last_name(statement.value.func) in ("exit", "quit"):
            return True
    return False


def _later_branches(source: Source, question: ast.AST) -> list[ast.stmt]:
    """What runs under `if use_cuda:`, later in the block that has `use_cuda = is_available()`."""
    outer = next(each for each in source.around(question) if not isinstance(each, (ast.Call, ast.BoolOp)))
    if not isinstance(outer, ast.Assign):
        return []
    name = ast.unparse(outer.targets[0])
    branches = (each for each in source.after(outer) if isinstance(each, ast.If) and ast.unparse(each.test) == name)
    return [statement for each in branches for statement in each.body]


def _needed(source: Source, question: ast.AST, place: str, module_globals: dict[str, Any]) -> bool | None:
    condition = _condition(source, question)
    with_card, without = _branches(source, *condition) if condition else (_later_branches(source, question), [])
    if _gives_up(source, without):
        return True
    # After `is_available`, the branch is often the whole program, which need not reach all that it mentions.
    is_tensors = last_name(question) == "is_cuda"
    uses = Uses(source, with_card, module_globals if condition else None, is_thorough=is_tensors)
    if uses.missing:
        say_once(f"{place} takes its CPU path, since its CUDA path needs {uses.missing}, which is missing")
        return False
    # Passing over an extension's call would leave its output empty.
    return True if is_tensors and uses.calls_drop_in and not without else None


def needed_answer(question: str, path: str, line: int, module_globals: dict[str, Any]) -> bool | None:
    """True at a guard, False where the CUDA path cannot run, and None if the line can take either."""
    key = question, path, line
    if key not in _KNOWN:
        source = source_of(path)
        found = {_needed(source, each, f"{path}:{line}", module_globals) for each in source.mentions(question, line)}
        _KNOWN[key] = found.pop() if len(found) == 1 else None
    return _KNOWN[key]
