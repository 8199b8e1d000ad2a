"""Softmax splatting's sum. Its other modes are PyTorch code around that."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

import numpy
from torch import Tensor

from ...._schema import Operation, with_inputs
from ....torch._bridge import apply, gradients
from ..lanes import Value
from .known import Known, Reader, Shape

# The four neighbours of a point, along a first axis.
_DOWN, _RIGHT = numpy.array([[0], [0], [1], [1]]), numpy.array([[0], [1], [0], [1]])


def _neighbours(shape: Shape, flow: Reader, n: Value, y: Value, x: Value) -> tuple[Value, Value, Value, Value, Value]:
    """Their y and x, their weights along each, and whether they count."""
    ends = numpy.array([y + flow(n, 1, y, x), x + flow(n, 0, y, x)])
    ends = numpy.where(numpy.isfinite(ends).all(0), ends, -9)
    row, column = numpy.floor(ends[0]).astype("i8") + _DOWN, numpy.floor(ends[1]).astype("i8") + _RIGHT
    counts = (row >= 0) & (row < shape[2]) & (column >= 0) & (column < shape[3])
    return row, column, 1 - abs(ends[0] - row), 1 - abs(ends[1] - column), counts


def _spread(shape: Shape, values: Reader, flow: Reader, n: Value, c: Value, y: Value, x: Value) -> Value:
    row, column, along_y, along_x, counts = _neighbours(shape, flow, n, y, x)
    return row * counts, column * counts, values(n, c, y, x) * along_y * along_x * counts


def _by_input(shape: Shape, given: Reader, flow: Reader, n: Value, c: Value, y: Value, x: Value) -> Value:
    row, column, along_y, along_x, counts = _neighbours(shape, flow, n, y, x)
    return (given(n, c, row, column) * along_y * along_x * counts).sum(0)


def _by_flow(
    shape: Shape, values: Reader, flow: Reader, given: Reader, n: Value, c: Value, y: Value, x: Value
) -> Value:
    row, column, along_y, along_x, counts = _neighbours(shape, flow, n, y, x)
    slope = numpy.where(c == 0, (2 * _RIGHT - 1) * along_y, (2 * _DOWN - 1) * along_x) * counts
    return (sum(values(n, k, y, x) * given(n, k, row, column) for k in range(shape[1])) * slope).sum(0)


def _sum() -> Operation:
    return with_inputs("softsplat", [True, True, None])[0]


def _gradient(which: int, values: Tensor, flow: Tensor, given: Tensor) -> Tensor:
    return gradients(_sum(), [values, flow, given], [which])[0]


def kernels(inputs: Sequence[Shape], output: Shape) -> Iterator[Known]:
    shape = inputs[0]
    flow = shape[0], 2, *shape[2:]
    if list(inputs) == [output, flow]:
        yield Known(partial(_spread, shape), lambda *operands: apply(_sum(), operands), flow=1, is_scattered=True)
        # The input's gradient does not depend on the input.
        yield Known(partial(_by_input, shape), lambda given, flow: _gradient(0, given, flow, given), flow=1)
    if list(inputs) == [shape, flow, shape] and output == flow:
        yield Known(partial(_by_flow, shape), partial(_gradient, 1), flow=1)
