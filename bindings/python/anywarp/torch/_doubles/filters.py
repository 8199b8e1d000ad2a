"""The operators that sum over a window or the channels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .pixels import counting, taken

Sides = Sequence[int]


def _correlated(first: Tensor, second: Tensor, shape: Sides, *axes: tuple[int, int, Tensor, Tensor]) -> Tensor:
    """Each axis has where the first window starts, the step between windows, a window's taps, and the shifts."""
    (rows, down), (columns, across) = (
        (counting(side, start, stride)[:, None] + taps, shifts)
        for side, (start, stride, taps, shifts) in zip(shape[-2:], axes)
    )
    rows, columns = rows[None, :, None, :, None], columns[None, None, :, None]
    windows = taken(first, rows, columns)
    return torch.stack(
        [(windows * taken(second, rows + y, columns + x)).sum((1, 4, 5)) for y in down for x in across], 1
    )


def correlation(first: Tensor, second: Tensor, shape: Sides, **given: Any) -> Tensor:
    reach, side, step = given["max_displacement"], given["kernel_size"], given["stride2"]
    start = reach - given["pad_size"] - (0 if given["window"] == "caffe" else side // 2)
    axis = start, given["stride1"], counting(side), counting(2 * (reach // step) + 1, -(reach // step) * step, step)
    return _correlated(first, second, shape, axis, axis) / int(side * side * first.shape[1])


def spatial_correlation(first: Tensor, second: Tensor, shape: Sides, **given: Any) -> Tensor:
    names = "padding", "stride", "kernel_size", "dilation", "patch_size", "dilation_patch"
    axes = [
        (-padding, stride, counting(taps, 0, dilation), counting(patch, -((patch - 1) // 2) * step, step))
        for padding, stride, taps, dilation, patch, step in zip(*(given[name] for name in names))
    ]
    return _correlated(first, second, shape, *axes)


def channelnorm(input: Tensor, _: Sides) -> Tensor:
    norms: Tensor = torch.linalg.vector_norm(input, dim=1)
    return norms


def sepconv(input: Tensor, vertical: Tensor, horizontal: Tensor, shape: Sides) -> Tensor:
    lines, weights = input.unfold(3, horizontal.shape[1], 1), horizontal.permute(0, 2, 3, 1)[:, None]
    rows = [(lines[:, :, tap : tap + shape[2]] * weights).sum(4) for tap in range(vertical.shape[1])]
    return (torch.stack(rows, 2) * vertical[:, None]).sum(2)


def upfirdn2d(input: Tensor, kernel: Tensor, shape: Sides, **given: Any) -> Tensor:
    upsampled = [
        counting((side - 1) * down + taps, -pad) / up
        for side, taps, up, down, pad in zip(shape[2:], kernel.shape, given["up"], given["down"], given["pad_before"])
    ]
    rows, columns = (each.masked_fill(each.frac() != 0, -1) for each in upsampled)
    padded = taken(input, rows[None, :, None], columns[None, None]).flatten(0, 1)[:, None]
    return functional.conv2d(padded, kernel.detach().flip(0, 1)[None, None], stride=given["down"])


FORMULAS = [correlation, spatial_correlation, channelnorm, sepconv, upfirdn2d]
