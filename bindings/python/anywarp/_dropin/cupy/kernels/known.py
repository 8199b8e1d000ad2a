"""What a known kernel is: a formula to hold its threads against, and the operator that then runs in its place."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from torch import Tensor

from ..lanes import Value

Shape = tuple[int, ...]
# Gives a tensor's values at four indices. They broadcast, and their last axis runs over the elements being checked.
Reader = Callable[[Value, Value, Value, Value], Value]


class Known(NamedTuple):
    # Takes a reader for each input, and then an element's image, channel, y and x.
    formula: Callable[..., Value]
    # Takes the inputs, and gives the result.
    run: Callable[..., Tensor]
    # Gives the part of the output that the result is for, as an NCHW view.
    view: Callable[[Tensor], Tensor] = lambda output: output
    # Which input is a flow field.
    flow: int | None = None
    # The formula then gives the y, the x and the amount of each addition that an element causes.
    is_scattered: bool = False


# Takes the shapes of the inputs and the output, and gives each kernel that they fit.
Family = Callable[[Sequence[Shape], Shape], Iterator[Known]]


def inside(read: Reader, shape: Shape, n: Value, c: Value, y: Value, x: Value) -> Value:
    """Zero outside an NCHW tensor."""
    return read(n, c, y, x) * ((y >= 0) & (y < shape[2]) & (x >= 0) & (x < shape[3]))
