"""The operators' declarations, which come from the native half, and an operator with its parameters."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar, Union

from . import _native

Pair = Union[int, Sequence[int]]
Function = TypeVar("Function", bound=Callable[..., Any])


class Parameter(NamedTuple):
    name: str
    doc: str
    hint: str
    # As JSON, or None if it must be given.
    default: str | None


class Schema(NamedTuple):
    name: str
    title: str
    summary: str
    # Each with whether it is optional.
    inputs: dict[str, bool]
    outputs: int
    is_public: bool
    parameters: dict[str, Parameter]


SCHEMAS = {
    name: Schema(name, title, summary, dict(inputs), outputs, is_public, {each[0]: Parameter(*each) for each in rest})
    for name, title, summary, inputs, outputs, is_public, rest in _native.schemas()
}


def pair(value: Any) -> list[Any]:
    """Height and width. A single number stands for both."""
    values = list(value) if isinstance(value, (tuple, list)) or getattr(value, "ndim", 0) > 0 else [value]
    return values * 2 if len(values) == 1 else values


class Operation(NamedTuple):
    """Plain text, so that it can be part of a captured graph."""

    name: str
    parameters: str

    def given(self) -> dict[str, Any]:
        """The parameters that are not left to their defaults, with each pair in full and each float as one."""
        declared = SCHEMAS[self.name].parameters
        forms: dict[str, Any] = {"Pair": pair, "float": float, "bool": bool, "int": int, "str": str}
        return {
            name: forms[declared[name].hint](value) if name in declared else value
            for name, value in json.loads(self.parameters).items()
            if value is not None
        }


def _number(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise TypeError(f"a parameter must be a number, a pair or a name, not {value!r}")
    return value.tolist()


_encode = json.JSONEncoder(default=_number, check_circular=False).encode


def _text(name: str, /, *values: object, **named: object) -> str:
    return _encode(dict(zip(SCHEMAS[name].parameters, values), **named))


# Encoding takes as long as the rest of a small call. A list or a tensor could change, so only these are remembered.
_IMMUTABLE = {int, float, bool, str, type(None)}
_remembered = lru_cache(maxsize=256, typed=True)(_text)


def untraced(function: Function) -> Function:
    """As `torch.compiler.assume_constant_result`, which would import torch: its compiler calls this once, and keeps the result."""
    vars(function)["_dynamo_marked_constant"] = True
    return function


@untraced
def _parameters(name: str, values: tuple[object, ...], named: dict[str, object]) -> str:
    is_lasting = not named and _IMMUTABLE.issuperset(map(type, values))
    return _remembered(name, *values) if is_lasting else _text(name, *values, **named)


@untraced
def _can_guard() -> bool:
    return bool(sys.modules["torch"].__version__ >= "2.8")


def _constant(value: Any) -> Any:
    """PyTorch's compiler may hold a number as a symbol. This has it compile again for each value instead."""
    import torch
    from torch.fx.experimental.symbolic_shapes import guard_scalar

    if isinstance(value, (tuple, list)):
        return [_constant(each) for each in value]
    return guard_scalar(value) if isinstance(value, (int, float, torch.SymInt, torch.SymFloat)) else value


def operation(name: str, /, *values: Any, **named: Any) -> Operation:
    """The values are in the order of the declaration. One that is None, or is left out, has its default."""
    is_compiling = getattr(sys.modules.get("torch.compiler"), "is_compiling", None)
    if is_compiling is not None and is_compiling() and _can_guard():
        values, named = tuple(_constant(values)), {key: _constant(value) for key, value in named.items()}
    return Operation(name, _parameters(name, values, named))


def with_inputs(name: str, inputs: Sequence[Any], /, *values: object) -> tuple[Operation, list[Any]]:
    """The same for an operator that has optional inputs. Those that are None are left out of the list."""
    declared = SCHEMAS[name].inputs
    flags = {place: each is not None for place, each in zip(declared, inputs) if declared[place]}
    return operation(name, *values, **flags), [each for place, each in zip(declared, inputs) if flags.get(place, True)]
