"""PWC-Net's correlation. The originals first copy each map into a padded, channels-last buffer, and then read only those."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy
from torch import Tensor

from ...._schema import Operation, operation
from ....torch._bridge import apply, gradients
from ..lanes import Value
from .known import Known, Reader, Shape, inside

_STRIDES = range(1, 17)


class _Window(NamedTuple):
    # The maps' shape as NCHW, without padding.
    shape: Shape
    side: int
    reach: int
    stride1: int
    stride2: int
    is_channels_last: bool
    # What the buffers have on each side: `reach`, or none.
    padding: int

    def read(self, buffer: Reader, n: Value, c: Value, y: Value, x: Value) -> Value:
        read: Reader = (lambda n, c, y, x: buffer(n, y, x, c)) if self.is_channels_last else buffer
        return read(n, c, y + self.padding, x + self.padding) if self.padding else inside(read, self.shape, n, c, y, x)

    def shift(self, channel: Value) -> tuple[Value, Value]:
        return (channel // self.side - self.side // 2) * self.stride2, (
            channel % self.side - self.side // 2
        ) * self.stride2

    def operation(self) -> Operation:
        """The buffers' padding is taken as part of the maps, so it need not be zero."""
        strides = {"stride1": self.stride1, "stride2": self.stride2}
        return operation("correlation", max_displacement=self.reach, pad_size=self.reach - self.padding, **strides)

    def map(self, buffer: Tensor) -> Tensor:
        return buffer.permute(0, 3, 1, 2) if self.is_channels_last else buffer


def _windows(buffer: Shape, volume: Shape) -> Iterator[_Window]:
    side = math.isqrt(volume[1])
    if side * side != volume[1] or side % 2 == 0 or buffer[0] != volume[0]:
        return
    for is_last, is_padded, stride2, stride1 in itertools.product((True, False), (True, False), _STRIDES, _STRIDES):
        channels, *sizes = (buffer[3], *buffer[1:3]) if is_last else buffer[1:]
        least = side // 2 * stride2
        for reach in range(least, least + (stride2 if is_padded else 1)):
            height, width = (size - 2 * reach * is_padded for size in sizes)
            if (-(-height // stride1), -(-width // stride1)) == volume[2:]:
                shape = buffer[0], channels, height, width
                yield _Window(shape, side, reach, stride1, stride2, is_last, reach * is_padded)


def rearrangement(inputs: Sequence[Shape], output: Shape) -> Iterator[Known]:
    if len(inputs) == 1:
        images, channels, height, width = inputs[0]
        pad = (output[1] - height) // 2
        if pad >= 0 and output == (images, height + 2 * pad, width + 2 * pad, channels):
            yield Known(
                lambda read, *element: read(*element),
                lambda values: values,
                lambda buffer: buffer[:, pad : pad + height, pad : pad + width].permute(0, 3, 1, 2),
            )


def _mean_product(window: _Window, first: Reader, second: Reader, n: Value, c: Value, y: Value, x: Value) -> Value:
    (down, right), y, x = window.shift(c), y * window.stride1, x * window.stride1
    channels = range(window.shape[1])
    return sum(window.read(first, n, k, y, x) * window.read(second, n, k, y + down, x + right) for k in channels) / len(
        channels
    )


def _correlate(window: _Window, first: Tensor, second: Tensor) -> Tensor:
    return apply(window.operation(), [window.map(first), window.map(second)])


def forward(inputs: Sequence[Shape], output: Shape) -> Iterator[Known]:
    if len(inputs) == 2 and inputs[0] == inputs[1]:
        for window in _windows(inputs[0], output):
            yield Known(partial(_mean_product, window), partial(_correlate, window))


def _derivative(
    window: _Window, which: int, other: Reader, given: Reader, n: Value, c: Value, y: Value, x: Value
) -> Value:
    total = 0
    for channels in numpy.arange(window.side**2).reshape(window.side, -1, 1):
        down, right = window.shift(channels)
        # Where the first map is read for the product that has this element in it.
        row, column = y - which * down, x - which * right
        is_used = (row % window.stride1 == 0) & (column % window.stride1 == 0)
        is_used &= (row >= 0) & (row < window.shape[2]) & (column >= 0) & (column < window.shape[3])
        factor = window.read(other, n, c, *((row, column) if which else (y + down, x + right)))
        total += (is_used * factor * given(n, channels, row // window.stride1, column // window.stride1)).sum(0)
    return total / window.shape[1]


def _differentiate(window: _Window, which: int, other: Tensor, given: Tensor) -> Tensor:
    # Neither map's gradient depends on that map, so the other one can stand in for it.
    both, pad = window.map(other), window.padding
    (result,) = gradients(window.operation(), [both, both, given], [which])
    return result[:, :, pad : pad + window.shape[2], pad : pad + window.shape[3]]


def gradient(inputs: Sequence[Shape], output: Shape) -> Iterator[Known]:
    if len(inputs) == 2:
        for window, which in itertools.product(_windows(*inputs), (0, 1)):
            if window.shape == output:
                yield Known(partial(_derivative, window, which), partial(_differentiate, window, which))
