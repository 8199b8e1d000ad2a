"""Reads the line that asks about CUDA, to learn whether only one answer lets the script go on."""

from __future__ import annotations

import ast
import functools
import linecache
import operator
import sys
from collections.abc import Iterator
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


def _condition(source: Source, question: ast.AST, is_positive: bool = True) -> tuple[ast.AST, bool] | None:
    """The `if` or `assert` that the answer decides, and whether a yes makes its condition true."""
    inner = question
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


def _kept_as(source: Source, question: ast.AST) -> set[str]:
    """The names that keep the answer, as in `use_cuda = ...`, or a device that was chosen by it."""
    statement = next(each for each in source.around(question) if isinstance(each, ast.stmt))
    assignments = [statement]
    if isinstance(statement, ast.If):
        assignments = [each for each in (*statement.body, *statement.orelse) if "'cuda" in ast.unparse(each)]
    return {ast.unparse(each.targets[0]) for each in assignments if isinstance(each, ast.Assign)}


def _means_card(node: ast.AST, names: set[str]) -> bool | None:
    """Whether `use_cuda`, `device.type == "cuda"` and the like are true with a card. None for any other expression."""
    if isinstance(node, (ast.Name, ast.Attribute)):
        return True if ast.unparse(node) in names else None
    if not isinstance(node, ast.Compare) or not isinstance(node.ops[0], (ast.Eq, ast.NotEq, ast.In, ast.NotIn)):
        return None
    parts = list(ast.walk(node))
    kinds = {str(each.value).partition(":")[0] for each in parts if isinstance(each, ast.Constant)} & {"cuda", "cpu"}
    if len(kinds) != 1 or not any(_means_card(each, names) for each in parts[1:]):
        return None
    return ("cuda" in kinds) == isinstance(node.ops[0], (ast.Eq, ast.In))


def _later_branches(source: Source, question: ast.AST) -> Iterator[tuple[list[Any], list[Any]]]:
    """The branches of each place where the file looks at the kept answer."""
    names = _kept_as(source, question)
    is_local = all(name.isidentifier() for name in names)
    scope = (source.function_around(question) if is_local else None) or source.tree
    for node in ast.walk(scope) if names else []:
        if (is_yes := _means_card(node, names)) is not None and (condition := _condition(source, node, is_yes)):
            yield _branches(source, *condition)


def _needed(source: Source, question: Any, place: str, module_globals: dict[str, Any]) -> bool | None:
    condition = _condition(source, question)
    with_card, without = _branches(source, *condition) if condition else ([], [])
    branches = [(with_card, without), *_later_branches(source, question)]
    if any(_gives_up(source, block) for _, block in branches):
        return True
    # After `is_available`, the branch is often the whole program, which need not reach all that it mentions.
    is_tensors = last_name(question) == "is_cuda"
    line = sys.maxsize if source.function_around(question) else question.lineno
    uses = [Uses(source, block, module_globals, line, is_thorough=is_tensors) for block, _ in branches]
    if missing := next((each.missing for each in uses if each.missing), None):
        say_once(f"{place} takes its CPU path, since its CUDA path needs {missing}, which is missing")
        return False
    # Passing over an extension's call would leave its output empty.
    return True if is_tensors and uses[0].calls_drop_in and not without else None


def needed_answer(question: str, path: str, line: int, module_globals: dict[str, Any]) -> bool | None:
    """True at a guard, False where the CUDA path cannot run, and None if the line can take either."""
    key = question, path, line
    if key not in _KNOWN:
        source = source_of(path)
        found = {_needed(source, each, f"{path}:{line}", module_globals) for each in source.mentions(question, line)}
        _KNOWN[key] = found.pop() if len(found) == 1 else None
    return _KNOWN[key]


def _needed_comparison(source: Source, device: ast.AST) -> bool | None:
    operand = source.parents[device] if last_name(source.parents[device]) == "type" else device
    compare = source.parents[operand]
    if not isinstance(compare, ast.Compare):
        return None
    is_listed = isinstance(compare.comparators[0], (ast.List, ast.Tuple))
    if not isinstance(compare.ops[0], (ast.In, ast.NotIn) if is_listed else (ast.Eq, ast.NotEq)):
        return None
    condition = _condition(source, compare, isinstance(compare.ops[0], (ast.Eq, ast.In)))
    if condition is None:
        return None
    if_equal, if_not = (_gives_up(source, block) for block in _branches(source, *condition))
    return None if if_equal == if_not else if_not


@functools.cache
def needed_comparison(path: str, line: int) -> bool | None:
    """Whether a tensor's device must be equal to another for this line to go on. None if it is no such guard."""
    # Most lines only pass the device on, and their files need not be parsed.
    if not any(sign in linecache.getline(path, line) for sign in ("==", "!=", " in ")):
        return None
    source = source_of(path)
    asserts = (each for each in source.parents if isinstance(each, ast.Assert) and each.msg)
    messages = {node for each in asserts for node in ast.walk(each.msg)}  # type: ignore[arg-type]
    devices = (each for each in source.mentions("device", line) if isinstance(each, ast.Attribute))
    found = {
        _needed_comparison(source, each)
        for each in devices
        if each not in messages and last_name(each.value) != "torch"
    }
    return found.pop() if len(found) == 1 else None
