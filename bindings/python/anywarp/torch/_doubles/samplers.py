"""The operators that sample where their other inputs say."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .pixels import bilinear, clamped, counting, taken

Sides = Sequence[int]


def _moved(flow: Tensor) -> tuple[Tensor, Tensor]:
    return counting(flow.shape[2])[:, None] + flow[:, 1], counting(flow.shape[3]) + flow[:, 0]


def resample2d(input: Tensor, flow: Tensor, shape: Sides, **given: Any) -> Tensor:
    (y, x), (height, width) = _moved(flow), shape[2:]
    if given["bilinear"]:
        # An infinite flow gives NaN.
        return bilinear(input, clamped(y, height), clamped(x, width)) + 0 * (y + x).detach()[:, None]
    y, x = ((each + 0.5).floor().nan_to_num(0).clamp(0, side - 1) for each, side in [(y, height), (x, width)])
    return taken(input, y, x) + 0 * y[:, None]


def grid_sample(input: Tensor, grid: Tensor, _: Sides, **given: Any) -> Tensor:
    return functional.grid_sample(input, grid, **given)


def deform_sample(input: Tensor, offset: Tensor, mask: Tensor | None, shape: Sides, **given: Any) -> Tensor:
    (down, across), sides = given["kernel_size"], offset.shape[2:]
    moved = offset.reshape(-1, down, across, 2, *sides).clamp(-1e9, 1e9)
    rows, columns = (
        counting(taps, -given["padding"][axis], given["dilation"][axis])[:, None]
        + counting(sides[axis], 0, given["stride"][axis])
        for axis, taps in enumerate([down, across])
    )
    groups = input.reshape(len(moved), -1, *input.shape[2:])
    samples = bilinear(groups, rows[:, None, :, None] + moved[:, :, :, 0], columns[:, None] + moved[:, :, :, 1])
    return samples if mask is None else samples * mask.reshape(len(moved), 1, down, across, *sides)


def deform_conv(
    input: Tensor, offset: Tensor, mask: Tensor | None, weight: Tensor, bias: Tensor | None, shape: Sides, **given: Any
) -> Tensor:
    columns = deform_sample(input, offset, mask, shape, kernel_size=weight.shape[2:], **given)
    groups, depth = input.shape[1] // weight.shape[1], weight[0].numel()
    sums = (weight.reshape(groups, -1, depth) @ columns.reshape(shape[0], groups, depth, -1)).reshape(shape)
    return sums if bias is None else sums + bias[:, None, None]


def _heads(value: Tensor, height: int, width: int) -> Tensor:
    """From `[N, H * W, M, D]` to `[N * M, D, H, W]`."""
    return value.permute(0, 2, 3, 1).reshape(-1, value.shape[3], height, width)


def _weighted(image: Tensor, y: Tensor, x: Tensor, weights: Tensor) -> Tensor:
    """From `[N, Q, M, P]` to `[N, Q, M, D]`."""
    by_head = [each.transpose(1, 2).flatten(0, 1) for each in (y, x, weights)]
    sums = (bilinear(image, *by_head[:2]) * by_head[2][:, None]).sum(3)
    return sums.view(len(y), -1, *sums.shape[1:]).permute(0, 3, 1, 2)


def ms_deform_attn(value: Tensor, sizes: Tensor, locations: Tensor, weights: Tensor, _: Sides) -> Tensor:
    levels = [(int(height), int(width)) for height, width in sizes.tolist()]
    areas, points = [height * width for height, width in levels], locations.shape[4:5]
    if sizes.frac().any() or min(map(min, levels)) < 1 or sum(areas) != value.shape[1]:
        raise ValueError(
            f"ms_deform_attn: spatial_shapes {sizes.tolist()} are not the {value.shape[1]} positions of value"
        )
    expected = (len(value), locations.shape[1], value.shape[2], len(levels), *points)
    if locations.shape != (*expected, 2) or weights.shape != expected:
        raise ValueError(
            f"ms_deform_attn: attention_weights needs shape {list(expected)}, and sampling_locations a pair for each, "
            f"but they have {list(weights.shape)} and {list(locations.shape)}"
        )
    parts = zip(levels, value.split(areas, 1), locations.unbind(3), weights.unbind(3))
    sums = [
        _weighted(_heads(part, h, w), at[..., 1] * h - 0.5, at[..., 0] * w - 0.5, shares)
        for (h, w), part, at, shares in parts
    ]
    return torch.stack(sums).sum(0)


def dcnv3(input: Tensor, offset: Tensor, mask: Tensor, shape: Sides, **given: Any) -> Tensor:
    (batch, height, width, _), (down, across) = input.shape, given["kernel_size"]
    taps = [(j, i) for i in range(across) for j in range(down)]
    if given["remove_center"]:
        taps.remove((down // 2, across // 2))
    moved = offset.reshape(*shape[:3], -1, len(taps), 2)

    def positions(axis: int) -> Tensor:
        half = given["dilation"][axis] * (given["kernel_size"][axis] - 1) // 2
        centres = counting(shape[1 + axis], half - given["padding"][axis], given["stride"][axis])
        spread = torch.tensor([tap[axis] * given["dilation"][axis] - half for tap in taps]) + moved[..., 1 - axis]
        found: Tensor = centres.view(-1, *[1] * (3 - axis)) + spread * given["offset_scale"]
        return found.flatten(1, 2)

    y, image = positions(0), _heads(input.reshape(batch, height * width, moved.shape[3], -1), height, width)
    return _weighted(image, y, positions(1), mask.reshape(y.shape))


def dcnv4(input: Tensor, packed: Tensor, shape: Sides, *, groups: int, softmax: bool, **given: Any) -> Tensor:
    taps = given["kernel_size"][0] * given["kernel_size"][1] - given["remove_center"]
    parts = packed[..., : 3 * groups * taps].reshape(*shape[:3], groups, 3 * taps)
    mask = parts[..., 2 * taps :]
    return dcnv3(input, parts[..., : 2 * taps], mask.softmax(4) if softmax else mask, shape, **given)


def stereo_lookup(volume: Tensor, coords: Tensor, shape: Sides, radius: int) -> Tensor:
    x = coords.reshape(-1, 1) + counting(2 * radius + 1, -radius)
    samples = bilinear(volume.reshape(len(x), 1, 1, -1), torch.zeros_like(x), x)
    return samples.view(*volume.shape[:3], -1).permute(0, 3, 1, 2)


def softsplat(input: Tensor, flow: Tensor, metric: Tensor | None, shape: Sides, mode: str, epsilon: str) -> Tensor:
    weights = torch.ones_like(input[:, :1]) if metric is None else metric.exp() if mode == "soft" else metric
    sent, (height, width) = torch.cat([input * weights, weights], 1).flatten(2), shape[2:]
    y, x = (each.nan_to_num(-1e9, -1e9, -1e9).flatten(1)[:, None] for each in _moved(flow))
    (top, left), sums = (each.detach().floor() for each in (y, x)), torch.zeros_like(sent)
    for row, down in [(top, 1 - (y - top)), (top + 1, y - top)]:
        for column, across in [(left, 1 - (x - left)), (left + 1, x - left)]:
            is_outside = (row < 0) | (row >= height) | (column < 0) | (column >= width)
            places = (row * width + column).masked_fill(is_outside, 0).long().expand_as(sent)
            sums = sums.scatter_add(2, places, sent.masked_fill(is_outside, 0) * down * across)
    totals = sums[:, -1:]
    divisors = {"add": totals + 1e-7, "zero": totals.masked_fill(totals == 0, 1), "clip": totals.clamp(min=1e-7)}
    return sums[:, :-1] if mode == "sum" else sums[:, :-1] / divisors[epsilon]


FORMULAS = [resample2d, grid_sample, deform_sample, deform_conv, ms_deform_attn, dcnv3, dcnv4, stereo_lookup, softsplat]
