"""The correlation lookups of RAFT and RAFT-Stereo."""

from __future__ import annotations

import itertools
import math

import torch
from torch import Tensor

from .. import _operators
from .._schema import operation
from ..torch._bridge import apply, gradients
from .errors import ArgumentError


class AlternateCorrelation:
    """The maps are `[B, H, W, C]`, and `coords` is `[B, N, H, W, 2]` with x first. The x displacement varies slowest."""

    @staticmethod
    def forward(fmap1: Tensor, fmap2: Tensor, coords: Tensor, radius: int) -> list[Tensor]:
        op, maps = (
            operation("corr_lookup", radius=radius),
            [each.permute(0, 3, 1, 2).contiguous() for each in (fmap1, fmap2)],
        )
        with torch.no_grad():
            windows = [apply(op, [*maps, each.permute(0, 3, 1, 2)]) for each in coords.unbind(1)]
            if not windows:
                return [fmap1.new_empty(len(fmap1), 0, (2 * radius + 1) ** 2, *fmap1.shape[1:3])]
            return [torch.stack(windows, 1) * math.sqrt(fmap1.shape[3])]

    @staticmethod
    def backward(fmap1: Tensor, fmap2: Tensor, coords: Tensor, corr_grad: Tensor, radius: int) -> list[Tensor]:
        """One displacement at a time, which takes no more memory than the maps."""
        shape = [*coords.shape[:2], (2 * radius + 1) ** 2, *coords.shape[2:4]]
        if radius < 0 or list(corr_grad.shape) != shape:
            raise ArgumentError(
                f"for the radius {radius}, corr_grad needs shape {shape}, but has {list(corr_grad.shape)}"
            )
        kind = torch.promote_types(fmap1.dtype, torch.float32)
        leaves = first, second, places = [each.detach().to(kind).requires_grad_() for each in (fmap1, fmap2, coords)]
        size, steps = places.new_tensor([fmap2.shape[2], fmap2.shape[1]]), range(-radius, radius + 1)
        with torch.enable_grad():
            for shift, given in zip(itertools.product(steps, steps), corr_grad.detach().unbind(2)):
                grid = (2 * (places + places.new_tensor(shift)) + 1) / size - 1
                samples = _operators.grid_sample(second.permute(0, 3, 1, 2), grid.flatten(1, 2)).unflatten(
                    2, grid.shape[1:3]
                )
                ((samples * first.permute(0, 3, 1, 2)[:, :, None]).sum(1) * given).sum().backward()
        return [leaf.grad.to(like) for leaf, like in zip(leaves, (fmap1, fmap2, coords)) if leaf.grad is not None]


class StereoSampler:
    """The volume is `[B, H, W1, W2]`. Of `coords`, only the first channel is read."""

    @staticmethod
    def forward(volume: Tensor, coords: Tensor, radius: int) -> list[Tensor]:
        with torch.no_grad():
            return [apply(operation("stereo_lookup", radius=radius), [volume, coords[:, :1]])]

    @staticmethod
    def backward(volume: Tensor, coords: Tensor, corr_grad: Tensor, radius: int) -> list[Tensor]:
        return gradients(operation("stereo_lookup", radius=radius), [volume, coords[:, :1], corr_grad], [0])
