"""Runs an operator on the kind of arrays that it was given."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, TypeVar

import numpy

from . import _native
from ._arrays import floats, is_tensor
from ._devices import device
from ._schema import Operation

# A NumPy array or a torch tensor.
Array = TypeVar("Array")


@lru_cache(maxsize=256)
def native(op: Operation) -> _native.Operator:
    return _native.Operator(*op)


def returned(results: Sequence[Any]) -> Any:
    """The only one, or a tuple of several."""
    return results[0] if len(results) == 1 else tuple(results)


def apply(op: Operation, backend: str, first: Array, *others: Any) -> Array:
    """A result is a tensor if any input is one, and has the first input's type if that is a float."""
    inputs = first, *others
    result: Array
    if any(map(is_tensor, inputs)):
        from .torch._bridge import call

        result = call(op, inputs, backend)
    else:
        arrays = native(op).forward(device(backend), [floats(each) for each in inputs])
        dtype = numpy.asarray(first).dtype
        is_kept = dtype.kind in "iub" or dtype == arrays[0].dtype
        result = returned(arrays if is_kept else [each.astype(dtype) for each in arrays])
    return result
