"""How much boxes overlap, in NumPy. The boxes' leading axes are broadcast."""

from __future__ import annotations

from typing import Any

import numpy
from numpy.typing import NDArray

Boxes = NDArray[Any]


def upright(first: Boxes, second: Boxes, extra: int, *, of_first: bool = False, least: float = 0) -> Boxes:
    """Intersection over union, or over the first box's area. A side is `extra` longer than its ends are apart."""

    def area(low: Boxes, high: Boxes) -> Boxes:
        sides = high - low + extra
        found: Boxes = sides[..., 0] * sides[..., 1]
        return found

    low = numpy.maximum(first[..., :2], second[..., :2])
    common = area(low, numpy.maximum(numpy.minimum(first[..., 2:4], second[..., 2:4]), low - extra))
    whole = area(first[..., :2], first[..., 2:4])
    if not of_first:
        whole = whole + area(second[..., :2], second[..., 2:4]) - common
    with numpy.errstate(invalid="ignore", divide="ignore"):
        found: Boxes = common / numpy.maximum(whole, least)
    return found


def _common_area(first: Boxes, second: Boxes) -> Boxes:
    """For pairs of rotated boxes, with points as complex numbers.

    Seen from the second box, clamping the first one's outline to it gives the outline of their intersection. Between the
    places where an edge crosses the lines of the second box's sides, the clamped edge is straight.
    """
    signs = numpy.array([[-1, 1, 1, -1], [-1, -1, 1, 1]]) / 2
    corners = (first[:, 2:3] * signs[0] + 1j * first[:, 3:4] * signs[1]) * numpy.exp(1j * first[:, 4:5])
    apart = first[:, :2] - second[:, :2]
    starts = ((corners + apart[:, :1] + 1j * apart[:, 1:]) * numpy.exp(-1j * second[:, 4:5]))[..., None]
    edges = numpy.roll(starts, -1, 1) - starts
    across, down = second[:, 2, None, None] / 2, second[:, 3, None, None] / 2
    with numpy.errstate(invalid="ignore", divide="ignore", over="ignore"):
        crossings = [(side * across - starts.real) / edges.real for side in (-1, 1)]
        crossings += [(side * down - starts.imag) / edges.imag for side in (-1, 1)]
    shares = numpy.nan_to_num(numpy.concatenate([numpy.zeros(starts.shape), *crossings], 2)).clip(0, 1)
    points = starts + numpy.sort(shares, 2) * edges
    outline = (points.real.clip(-across, across) + 1j * points.imag.clip(-down, down)).reshape(len(first), 20)
    found: Boxes = numpy.abs((outline.conj() * numpy.roll(outline, -1, 1)).imag.sum(1)) / 2
    return found


def rotated(first: Boxes, second: Boxes, *, of_first: bool = False) -> Boxes:
    """The same for boxes of a centre, a width, a height and a clockwise angle in radians."""
    first, second = numpy.broadcast_arrays(first[..., :5].astype(float), second[..., :5].astype(float))
    areas = [each[..., 2] * each[..., 3] for each in (first, second)]
    reach = sum(numpy.hypot(each[..., 2], each[..., 3]) for each in (first, second)) / 2
    is_apart = numpy.hypot(first[..., 0] - second[..., 0], first[..., 1] - second[..., 1]) > reach
    near = ~(is_apart | (numpy.minimum(*areas) < 1e-14))
    common, found = _common_area(first[near], second[near]), numpy.zeros(near.shape)
    found[near] = common / (areas[0][near] if of_first else areas[0][near] + areas[1][near] - common)
    return found
