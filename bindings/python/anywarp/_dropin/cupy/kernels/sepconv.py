"""Adaptive separable convolution."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

import numpy
from torch import Tensor
from torch.nn.functional import pad

from ...._schema import operation
from ....torch._bridge import apply, gradients
from ..lanes import Value
from .known import Known, Reader, Shape, inside

# The input, the vertical kernels, the horizontal kernels and the result. A kernel makes one of them from the other three.
_INPUT, _VERTICAL, _HORIZONTAL, _RESULT = range(4)


def _formula(
    shapes: Sequence[Shape], which: int, first: Reader, second: Reader, third: Reader, *element: Value
) -> Value:
    n, c, y, x = element
    channels, rows, columns = (shape[1] for shape in shapes[:3])
    i, j = numpy.arange(rows)[:, None], numpy.arange(columns)[:, None]
    if which == _RESULT:
        across = third(n, j, y, x)
        return sum(second(n, k, y, x) * (first(n, c, y + k, x + j) * across).sum(0) for k in range(rows))
    if which == _INPUT:
        return sum(
            (first(n, k, y - k, x - j) * second(n, j, y - k, x - j) * inside(third, shapes[3], n, c, y - k, x - j)).sum(
                0
            )
            for k in range(rows)
        )
    down, right, taps = (c, j, j) if which == _VERTICAL else (i, c, i)
    weights = second(n, taps, y, x)
    return sum(third(n, k, y, x) * (first(n, k, y + down, x + right) * weights).sum(0) for k in range(channels))


def _run(shapes: Sequence[Shape], which: int, *inputs: Tensor) -> Tensor:
    """An input may be larger than the kernels reach."""
    height, width = shapes[3][2] + shapes[1][1] - 1, shapes[3][3] + shapes[2][1] - 1
    operands = list(inputs)
    if which != _RESULT:
        operands.insert(which, inputs[0].new_zeros(shapes[which]))
    operands[0] = operands[0][:, :, :height, :width]
    if which == _RESULT:
        return apply(operation("sepconv"), operands)
    (result,) = gradients(operation("sepconv"), operands, [which])
    return pad(result, (0, shapes[0][3] - width, 0, shapes[0][2] - height)) if which == _INPUT else result


def kernels(inputs: Sequence[Shape], output: Shape) -> Iterator[Known]:
    for which in (_RESULT, _INPUT, _VERTICAL, _HORIZONTAL) if len(inputs) == 3 else ():
        shapes = [*inputs[:which], output, *inputs[which:]]
        source, vertical, horizontal, result = shapes
        if (
            source[:2] == result[:2]
            and vertical[0] == horizontal[0] == result[0]
            and vertical[2:] == horizontal[2:] == result[2:]
            and source[2] >= result[2] + vertical[1] - 1
            and source[3] >= result[3] + horizontal[1] - 1
        ):
            yield Known(partial(_formula, shapes, which), partial(_run, shapes, which))
