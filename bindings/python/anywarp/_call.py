"""Runs an operator on the kind of arrays that it was given."""

from __future__ import annotations

import json
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy

from . import _native
from ._arrays import floats, is_tensor
from ._devices import device


class Operation(NamedTuple):
    """Plain text, so that it can be part of a captured graph."""

    name: str
    parameters: str


def _number(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise TypeError(f"a parameter must be a number, a pair or a name, not {value!r}")
    return value.tolist()


_encode = json.JSONEncoder(default=_number, check_circular=False).encode


def operation(name: str, **parameters: object) -> Operation:
    """The parameters are those of stored cases, which docs/parity.md lists."""
    return Operation(name, _encode(parameters))


@lru_cache(maxsize=256)
def native(op: Operation) -> _native.Operator:
    return _native.Operator(*op)


def apply(op: Operation, inputs: Sequence[Any], backend: str = "auto") -> Any:
    """The result is a tensor if any input is one, and has the first input's type if that is a float."""
    if any(map(is_tensor, inputs)):
        from .torch._bridge import apply

        return apply(op, inputs, backend)
    result, dtype = (
        native(op).forward(device(backend), [floats(each) for each in inputs]),
        numpy.asarray(inputs[0]).dtype,
    )
    return result if dtype.kind in "iub" else result.astype(dtype, copy=False)
