"""Reading images with zeros outside."""

from __future__ import annotations

import torch
from torch import Tensor


def counting(length: int, start: float = 0, step: float = 1) -> Tensor:
    return torch.arange(length, dtype=torch.float64) * step + start


def taken(image: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """`[B, C, H, W]` at whole positions `[B, ...]` gives `[B, C, ...]`."""
    (rows, columns), (batch, channels, height, width) = torch.broadcast_tensors(rows, columns), image.shape
    is_inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    places = (rows * width + columns).masked_fill(~is_inside, 0).long().flatten(1)[:, None]
    values = image.flatten(2).gather(2, places.expand(batch, channels, -1)).view(batch, channels, *rows.shape[1:])
    return values.masked_fill(~is_inside[:, None], 0)


def bilinear(image: Tensor, y: Tensor, x: Tensor) -> Tensor:
    """The same between pixels. A position that is not finite gives NaN."""
    top, left = y.detach().floor(), x.detach().floor()
    down, across = (y - top)[:, None], (x - left)[:, None]
    upper, lower = (
        taken(image, row, left) * (1 - across) + taken(image, row, left + 1) * across for row in (top, top + 1)
    )
    return upper * (1 - down) + lower * down


def clamped(position: Tensor, size: int) -> Tensor:
    """At the last pixel, the slope to the right is 0."""
    return torch.where((position >= 0) & (position < size - 1), position, position.detach().clamp(0, size - 1))
