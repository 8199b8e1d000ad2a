"""Runs an operator on the kind of arrays that it was given."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, TypeVar

import numpy

from . import _native
from ._arrays import floats, is_tensor, on_host, packed, place_of
from ._devices import device
from ._dlpack import Place
from ._schema import Operation

# A NumPy array, a torch tensor, or any array on an NVIDIA card.
Array = TypeVar("Array")


@lru_cache(maxsize=256)
def native(op: Operation) -> _native.Operator:
    return _native.Operator(*op)


def returned(results: Sequence[Any]) -> Any:
    """The only one, or a tuple of several."""
    return results[0] if len(results) == 1 else tuple(results)


def on_card(op: Operation, inputs: Sequence[Any], backend: str, place: Place | None) -> list[Any] | None:
    """The results, computed at the first input's place. `None` if the call is to pass through the host instead."""
    if place is None or not place.serves(backend):
        return None
    operator, views = native(op), [place.view(each) for each in inputs]
    # No kernel reads or writes float64.
    if views[0] is None or views[0].dtype == "float64":
        return None
    dtype = views[0].dtype if views[0].dtype in place.result_types else "float32"
    operands = [
        floats(each) if view is None or view.dtype == "float64" or operator.is_read_on_host(index) else view
        for index, (each, view) in enumerate(zip(inputs, views))
    ]
    outputs = [(shape, dtype) for shape in operator.output_shapes([each.shape for each in operands])]
    return place.compute(backend, outputs, lambda card, to: operator.forward_on(card, operands, to, place.stream))


def _through_host(op: Operation, inputs: Sequence[Any], backend: str, place: Place | None) -> list[Any]:
    first = on_host(inputs[0])
    arrays = native(op).forward(device(backend), [packed(first, numpy.float32), *map(floats, inputs[1:])])
    is_kept = first.dtype.kind in "iub" or first.dtype == arrays[0].dtype
    results = arrays if is_kept else [each.astype(first.dtype) for each in arrays]
    return results if place is None else [place.upload(each) for each in results]


def apply(op: Operation, backend: str, first: Array, *others: Any) -> Array:
    """A result is a tensor if any input is one, and has the first input's device, and its type if that is a float."""
    inputs = first, *others
    result: Array
    if any(map(is_tensor, inputs)):
        from .torch._bridge import call

        result = call(op, inputs, backend)
    else:
        place = place_of(first)
        result = returned(on_card(op, inputs, backend, place) or _through_host(op, inputs, backend, place))
    return result
