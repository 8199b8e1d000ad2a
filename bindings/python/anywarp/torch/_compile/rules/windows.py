"""Resizing, pooling, padding and unfolding, with their gradients.

Most of these are linear along each axis. Applying PyTorch's own kernel to an identity matrix then gives its exact weights, and
those weights transposed give the gradient.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ..value import Graph, Value
from .reduction import EXACT, first_place
from .table import require, rule

Sizes = Sequence[int]
Table = list[list[tuple[int, float]]]
# From an axis, 0 or 1, to the arguments that apply the operation along a column.
Along = Callable[[int], tuple[Any, ...]]

_LONGEST = 8192


@functools.lru_cache(maxsize=256)
def _table(name: str, side: int, arguments: tuple[Any, ...], is_gradient: bool) -> Table:
    require(side <= _LONGEST, f"for sides of up to {_LONGEST}")
    identity = torch.eye(side, dtype=torch.float32, device="cpu")[None, :, :, None]
    # Some of PyTorch's kernels treat an image of one column differently.
    matrix: Tensor = getattr(torch.ops.aten, name).default(identity.repeat(1, 1, 1, 2), *arguments)[0, :, :, 0]
    matrix = matrix if is_gradient else matrix.T
    table: Table = [[] for _ in matrix]
    for (row, column), weight in zip(matrix.nonzero().tolist(), matrix[matrix != 0].tolist()):
        table[row].append((column, weight))
    return table


def _taps(x: Value, tables: Sequence[Table], *, largest: bool = False) -> Value:
    return x.graph.apply({"Taps": {"tables": list(zip([x.ndim - 2, x.ndim - 1], tables)), "max": largest}}, x)


def _linear(name: str, x: Value, along: Along, input_shape: Sizes | None = None) -> Value:
    """With the shape of the operation's input, it is the gradient."""
    sides = (input_shape or x.shape)[-2:]
    return _taps(x, [_table(name, side, along(axis), input_shape is not None) for axis, side in enumerate(sides)])


def _pair(sizes: Sizes) -> Sizes:
    return [sizes[0], sizes[-1]]


def _resizing(name: str) -> None:
    def along(size: Sizes, options: Sequence[Any]) -> Along:
        return lambda axis: ((size[axis], 2), *options[:-2], options[axis - 2], None)

    rule(f"{name}.default")(lambda g, x, size, *options: _linear(name, x, along(size, options)))
    rule(f"{name}_backward.default")(lambda g, x, size, shape, *options: _linear(name, x, along(size, options), shape))


RESIZING = [
    *(f"upsample_{mode}2d" for mode in ("nearest", "bilinear", "bicubic")),
    *(f"_upsample_{mode}" for mode in ("nearest_exact2d", "bilinear2d_aa", "bicubic2d_aa")),
]
for _name in RESIZING:
    _resizing(_name)


def _padding(kind: str) -> None:
    name = f"{kind}_pad2d"

    def along(amounts: Sizes) -> Along:
        return lambda axis: ((0, 0, *amounts[2 - 2 * axis :][:2]),)

    rule(name)(lambda g, x, amounts: _linear(name, x, along(amounts)))
    rule(f"{name}_backward")(lambda g, given, x, amounts: _linear(name, given, along(amounts), x.shape))


_padding("reflection")
_padding("replication")


def _averaging(kernel: Sizes, stride: Sizes, padding: Sizes, ceil: bool, counts_padding: bool, divisor: Any) -> Along:
    require(divisor is None, "without a divisor of its own")
    sizes = [(_pair(kernel), 1), (_pair(stride or kernel), 1), (_pair(padding), 0)]
    return lambda axis: (*((pair[axis], neutral) for pair, neutral in sizes), ceil, counts_padding)


def _adapting(size: Sizes) -> Along:
    return lambda axis: ((size[axis - 2], 2),)


rule("avg_pool2d")(lambda g, x, *options: _linear("avg_pool2d", x, _averaging(*options)))
rule("avg_pool2d_backward")(lambda g, given, x, *options: _linear("avg_pool2d", given, _averaging(*options), x.shape))
rule("_adaptive_avg_pool2d")(lambda g, x, size: _linear("_adaptive_avg_pool2d", x, _adapting(size)))
rule("_adaptive_avg_pool2d_backward")(
    lambda g, given, x: _linear("_adaptive_avg_pool2d", given, _adapting(given.shape), x.shape)
)


class _Windows:
    """Those of an image of this shape. Their taps are laid out as one larger image, `[..., tap, row, tap, column]`."""

    def __init__(
        self, shape: Sizes, counts: Sizes, kernel: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes
    ) -> None:
        self.sides, self.counts, self.kernel = shape[-2:], counts[-2:], _pair(kernel)
        axes = zip(self.counts, self.kernel, _pair(stride or kernel), _pair(padding), _pair(dilation))
        self.places = [
            [at * step + tap * gap - margin for tap in range(taps) for at in range(count)]
            for count, taps, step, margin, gap in axes
        ]

    def _apart(self, taps: Value) -> Value:
        return taps.reshape(*taps.shape[:-2], self.kernel[0], self.counts[0], self.kernel[1], self.counts[1])

    def unfold(self, x: Value, fill: float) -> Value:
        rows, columns = ([at if 0 <= at < side else None for at in each] for each, side in zip(self.places, self.sides))
        return self._apart(x.pick({-2: rows, -1: columns}, fill))

    def fold(self, taps: Value) -> Value:
        """Adds each tap to its pixel."""
        tables: list[Table] = [[[] for _ in range(side)] for side in self.sides]
        for table, places in zip(tables, self.places):
            for index, place in enumerate(places):
                if 0 <= place < len(table):
                    table[place].append((index, 1.0))
        return _taps(taps.reshape(*taps.shape[:-4], *map(len, self.places)), tables)

    def largest(self, x: Value) -> Value:
        def table(places: Sizes, count: int, side: int) -> Table:
            return [[(at, 1.0) for at in places[first::count] if 0 <= at < side] for first in range(count)]

        return _taps(x, list(map(table, self.places, self.counts, self.sides)), largest=True)

    def indices(self, g: Graph) -> Value:
        """Each tap's pixel, counted through the plane. Those outside come last."""
        require(math.prod(self.sides) < EXACT, f"for fewer than {EXACT} pixels")
        return self.unfold(
            g.constant(torch.arange(math.prod(self.sides), dtype=torch.float32).view(*self.sides)), EXACT
        )


def _for_all_taps(x: Value) -> Value:
    return x.reshape(*x.shape[:-2], 1, x.shape[-2], 1, x.shape[-1])


@rule("max_pool2d_with_indices")
def _max_pool(g: Graph, x: Value, *options: Any) -> list[Value]:
    windows = _Windows(x.shape, g.result[0].shape, *options[:4])
    best = windows.largest(x)
    return [best, first_place(windows.unfold(x, -math.inf), _for_all_taps(best), windows.indices(g), [-4, -2])]


@rule("max_pool2d_with_indices_backward")
def _max_pool_gradient(g: Graph, given: Value, x: Value, *options: Any) -> Value:
    windows = _Windows(x.shape, given.shape, *options[:4])
    is_best = windows.indices(g).map("Equal", _for_all_taps(options[-1]))
    return windows.fold(g.map("Select", is_best, _for_all_taps(given), 0.0))


def _blocks(size: Sizes, kernel: Sizes, dilation: Sizes, padding: Sizes, stride: Sizes) -> _Windows:
    axes = zip(size[-2:], _pair(kernel), _pair(dilation), _pair(padding), _pair(stride))
    counts = [(side + 2 * margin - (taps - 1) * gap - 1) // step + 1 for side, taps, gap, margin, step in axes]
    return _Windows(size, counts, kernel, stride, padding, dilation)


@rule("im2col")
def _unfolded(g: Graph, x: Value, *options: Sizes) -> Value:
    return _blocks(x.shape, *options).unfold(x, 0).swap(-2, -3).reshape(*g.result.shape)


@rule("col2im")
def _folded(g: Graph, x: Value, size: Sizes, *options: Sizes) -> Value:
    windows = _blocks(size, *options)
    return windows.fold(x.reshape(*g.result.shape[:-2], *windows.kernel, *windows.counts).swap(-2, -3))
