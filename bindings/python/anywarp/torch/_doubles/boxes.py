"""The operators that pool boxes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy
import torch
from torch import Tensor

from .pixels import bilinear, clamped, counting

Sides = Sequence[int]


def _images(input: Tensor, boxes: Tensor) -> list[Tensor]:
    for row, index in enumerate(boxes[..., 0].flatten().tolist()):
        if not 0 <= index < len(input):
            raise ValueError(f"box {row} is in image {index:g}, but the batch has {len(input)}")
    return [input[int(index)] for index in boxes[..., 0].flatten()]


def _grids(
    image: Tensor, start: Tensor, extent: Tensor, moves: Tensor, ratio: int, lead: float
) -> tuple[Tensor, Tensor, float]:
    """The samples' y and x, and how many a bin has. Of a huge bin, only those around the image are given.

    `moves` is `[classes, 2, bins down, bins across]`, in extents. A bin's samples are two further axes. Pairs have x first.
    """

    def along(axis: int) -> tuple[Tensor, float]:
        bins = moves.shape[3 - axis]
        length = float(extent[axis]) / bins
        count = float(ratio if ratio > 0 else max(math.ceil(length), 0) if math.isfinite(length) else 1)
        kept = ratio if ratio > 0 else int(min(count, image.shape[2 - axis] + 8))
        origins = counting(bins, float(start[axis]), length).view(-1, *[1] * axis) + moves[:, axis] * extent[axis]
        step, places = length / max(count, 1), counting(kept, lead)
        if kept < count:
            places = places + (-origins.detach()[..., None] / step - 3).floor().clamp(0, count - kept)
        return origins[..., None] + places * step, count

    (x, across), (y, down) = along(0), along(1)
    return y[..., None], x[..., None, :], down * across


def _samples(maps: Tensor, y: Tensor, x: Tensor, margin: float, regions: Tensor | int = 0) -> tuple[Tensor, Tensor]:
    """Of `[classes, C, regions, H, W]`, with zeros for those that are further outside than the margin, and which the others are."""
    height, width = maps.shape[3:]
    is_outside = ((y < -margin) | (y > height - 1 + margin) | (x < -margin) | (x > width - 1 + margin))[
        :, None
    ].flatten(4)
    values = bilinear(maps.flatten(2, 3), clamped(y, height) + regions * height, clamped(x, width))
    return values.flatten(4).masked_fill(is_outside, 0), ~is_outside


def _aligned(input: Tensor, boxes: Tensor, moves: Tensor, scale: float, ratio: int, aligned: bool, mode: str) -> Tensor:
    pooled = []
    for image, edges, own in zip(
        _images(input, boxes), boxes.detach().reshape(-1, 5)[:, 1:] * scale - aligned / 2, moves
    ):
        extent = edges[2:] - edges[:2]
        y, x, count = _grids(image, edges[:2], extent if aligned else extent.clamp(min=1), own[None], ratio, 0.5)
        values, _ = _samples(image[None, :, None], y, x, 1)
        pooled.append(values.amax(4) if mode == "max" and count else values.sum(4) / max(count, 1))
    return torch.cat(pooled)


def roi_align(input: Tensor, rois: Tensor, shape: Sides, **given: Any) -> Tensor:
    options = (given[name] for name in ("spatial_scale", "sampling_ratio", "aligned", "mode"))
    return _aligned(input, rois, input.new_zeros(shape[0], 2, *shape[2:]), *options)


def deform_roi_pool(input: Tensor, boxes: Tensor, offset: Tensor | None, shape: Sides, **given: Any) -> Tensor:
    moves = input.new_zeros(shape[0], 2, *shape[2:]) if offset is None else offset * given["gamma"]
    return _aligned(input, boxes, moves, given["spatial_scale"], given["sampling_ratio"], True, "avg")


def deform_psroi_pool(input: Tensor, boxes: Tensor, offset: Tensor | None, shape: Sides, **given: Any) -> Tensor:
    moves, side = input.new_zeros(shape[0], 2, 1, 1) if offset is None else offset * given["gamma"], given["group_size"]
    for axis in (2, 3):
        # Rounded as the kernels do, so that a bin has the same part in either type.
        parts = numpy.arange(shape[axis], dtype="f4") / numpy.float32(shape[axis]) * numpy.float32(moves.shape[axis])
        moves = moves.index_select(axis, torch.from_numpy(parts).long())
    rows, columns = ((counting(bins) * side / bins).floor() for bins in shape[2:])
    regions, corners = (rows[:, None] * side + columns)[..., None, None], boxes.detach()[:, 1:]
    whole = corners.sign() * (corners.abs() + 0.5).floor() + torch.tensor([0, 0, 1, 1])
    pooled = []
    for image, edges, own in zip(_images(input, boxes), whole * given["spatial_scale"] - 0.5, moves):
        own = own.reshape(-1, 2, *shape[2:])
        y, x, _ = _grids(image, edges[:2], (edges[2:] - edges[:2]).clamp(min=0.1), own, given["samples"], 0)
        values, is_inside = _samples(image.reshape(len(own), -1, side * side, *image.shape[1:]), y, x, 0.5, regions)
        pooled.append(values.sum(4) / is_inside.sum(4).clamp(min=1))
    return torch.cat(pooled)


FORMULAS = [roi_align, deform_roi_pool, deform_psroi_pool]
