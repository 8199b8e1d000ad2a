"""The rules by the names of their operations.

A rule takes the graph, and then the operation's arguments in the order of its schema, with a `Value` for each tensor. It need
not mind the type of its result, nor axes of length 1, which the caller puts right.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

Rule = TypeVar("Rule", bound=Callable[..., Any])

RULES: dict[str, Callable[..., Any]] = {}
# Those that share their first argument's memory. They are free, and so are repeated on whichever side needs them.
VIEWS: set[str] = set()


class Refusal(Exception):
    """Why a node stays in PyTorch."""


def rule(names: str) -> Callable[[Rule], Rule]:
    """`add` stands for all overloads of `aten::add`, and `add.Tensor` for one."""

    def register(function: Rule) -> Rule:
        RULES.update({name if "::" in name else f"aten::{name}": function for name in names.split()})
        return function

    return register


def rule_for(target: Any) -> Callable[..., Any] | None:
    schema = getattr(target, "_schema", None)
    if schema is None or schema.is_mutable:
        return None
    return RULES.get(f"{schema.name}.{schema.overload_name or 'default'}") or RULES.get(schema.name)


def arguments(target: Any, given: Sequence[Any], named: dict[str, Any]) -> list[Any]:
    """All of them, in the order of the schema."""
    return [*given, *(named.get(each.name, each.default_value) for each in target._schema.arguments[len(given) :])]


def require(condition: object, lacking: str) -> None:
    if not condition:
        raise Refusal(f"anywarp has it only {lacking}")
