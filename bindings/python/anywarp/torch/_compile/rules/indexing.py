"""Gathers and scatters."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import torch

from ..value import Graph, Operand, Value, inverse
from .table import require, rule

# On a GPU, one invocation takes all updates along the axis.
_MOST_SCATTERED = 1 << 13


def _around(x: Value, axis: int) -> Value:
    axis %= max(x.ndim, 1)
    return x.reshape(math.prod(x.shape[:axis]), -1, math.prod(x.shape[axis + 1 :]))


@rule("index_select")
def _rows(g: Graph, x: Value, axis: int, indices: Value) -> Value:
    return g.apply("Gather", _around(x, axis), indices.reshape(1, -1, 1), kind=x.kind)


rule("embedding")(lambda g, table, indices, *_: _rows(g, table, 0, indices).reshape(*g.result.shape))


def _cropped(x: Value, shape: Sequence[int], but: int | None = None) -> Value:
    return x.pad({axis: (0, side - x.shape[axis]) for axis, side in enumerate(shape) if axis != but})


@rule("gather.default")
def _elements(g: Graph, x: Value, axis: int, indices: Value, *_: Any) -> Value:
    x = _cropped(x, indices.shape, but=axis % x.ndim)
    return g.apply("Gather", _around(x, axis), _around(indices, axis), kind=x.kind).reshape(*indices.shape)


def _scattered(g: Graph, x: Value, indices: Value, updates: Value, reduction: str | None) -> Value:
    require(x.shape[1] + updates.shape[1] <= _MOST_SCATTERED, f"for up to {_MOST_SCATTERED} elements along the axis")
    return g.apply({"Scatter": reduction}, x, indices, updates.to(x.kind), kind=x.kind)


def _scatter(reduction: str | None, g: Graph, x: Value, axis: int, indices: Value, updates: Operand) -> Value:
    spread = _cropped(updates, indices.shape) if isinstance(updates, Value) else g.full(indices.shape, updates, x.kind)
    require(_cropped(x, indices.shape, but=axis % x.ndim).shape == x.shape, "for indices that span the other axes")
    return _scattered(g, _around(x, axis), _around(indices, axis), _around(spread, axis), reduction).reshape(*x.shape)


rule("scatter.src scatter.value")(functools.partial(_scatter, None))
rule("scatter_add.default")(functools.partial(_scatter, "Sum"))


class _Advanced:
    """NumPy's indexing with tensors of integers, as rows of a matrix."""

    def __init__(self, g: Graph, x: Value, indices: Sequence[Value | None]) -> None:
        used = {axis: each for axis, each in enumerate(indices) if each is not None}
        require(all(each.kind == "I64" for each in used.values()), "for integer indices")
        others = [axis for axis in range(x.ndim) if axis not in used]
        self.order, self.sides = [*used, *others], [x.shape[axis] for axis in used]
        self.matrix = x.permute(*self.order).reshape(1, math.prod(self.sides), -1)
        # Looking an index up checks it, and counts a negative one from the end.
        steps = [torch.arange(side) * math.prod(self.sides[at + 1 :]) for at, side in enumerate(self.sides)]
        parts = [_rows(g, g.constant(step), 0, each).reshape(*each.shape) for step, each in zip(steps, used.values())]
        self.rows = functools.reduce(operator.add, parts)
        # The indices' axes take the place of those that they index if those are neighbours, and otherwise come first.
        first, rank = min(used) if max(used) - min(used) < len(used) else 0, self.rows.ndim
        self.shape = [*self.rows.shape, *(x.shape[axis] for axis in others)]
        self.result_order = [*range(rank, rank + first), *range(rank), *range(rank + first, len(self.shape))]


@rule("index.Tensor _unsafe_index.Tensor")
def _indexed(g: Graph, x: Value, indices: Sequence[Value | None]) -> Value:
    found = _Advanced(g, x, indices)
    return _rows(g, found.matrix, 1, found.rows).reshape(*found.shape).permute(*found.result_order)


@rule("index_put _unsafe_index_put")
def _assigned(g: Graph, x: Value, indices: Sequence[Value | None], values: Value, adds: bool) -> Value:
    mask = indices[-1]
    if mask is not None and mask.kind == "Bool" and not any(indices[:-1]) and values.shape.numel() == 1:
        mask, value = mask.reshape(*mask.shape, *[1] * (x.ndim - mask.ndim - len(indices) + 1)), values.reshape()
        return g.map("Select", mask, x + value if adds else value, x)
    found = _Advanced(g, x, indices)
    values = values.reshape(*values.shape[max(values.ndim - len(found.shape), 0) :])
    values = values.expand([found.shape[axis] for axis in found.result_order]).permute(*inverse(found.result_order))
    rows = found.rows.reshape(1, -1, 1)
    changed = _scattered(g, found.matrix, rows, values.reshape(1, rows.shape[1], -1), "Sum" if adds else None)
    return changed.reshape(*(x.shape[axis] for axis in found.order)).permute(*inverse(found.order))
