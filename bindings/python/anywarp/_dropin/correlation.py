"""spatial-correlation-sampler, and RAFT's `alt_cuda_corr`."""

from __future__ import annotations

import itertools
import math

import torch
from torch import Tensor

from .. import _operations, _operators
from .._call import Operation, operation
from ..torch import SpatialCorrelation
from ..torch._bridge import apply, gradients


def window(
    kH: int,
    kW: int,
    patchH: int,
    patchW: int,
    padH: int,
    padW: int,
    dilationH: int,
    dilationW: int,
    dilation_patchH: int,
    dilation_patchW: int,
    dH: int,
    dW: int,
) -> Operation:
    return _operations.spatial_correlation(
        (kH, kW), (patchH, patchW), (dH, dW), (padH, padW), (dilationH, dilationW), (dilation_patchH, dilation_patchW)
    )


class Sampler:
    spatial_correlation_sample = _operators.spatial_correlation
    SpatialCorrelationSampler = SpatialCorrelation


class SamplerBackend:
    @staticmethod
    def forward(input1: Tensor, input2: Tensor, *sizes: int) -> Tensor:
        with torch.no_grad():
            return apply(window(*sizes), [input1, input2])

    @staticmethod
    def backward(input1: Tensor, input2: Tensor, grad_output: Tensor, *sizes: int) -> list[Tensor]:
        return gradients(window(*sizes), [input1, input2], grad_output, [0, 1])


class Raft:
    """The maps are `[B, H, W, C]`, and `coords` is `[B, N, H, W, 2]` with x first. The x displacement varies slowest."""

    @staticmethod
    def forward(fmap1: Tensor, fmap2: Tensor, coords: Tensor, radius: int) -> list[Tensor]:
        op, maps = (
            operation("corr_lookup", radius=radius),
            [each.permute(0, 3, 1, 2).contiguous() for each in (fmap1, fmap2)],
        )
        with torch.no_grad():
            windows = [apply(op, [*maps, each.permute(0, 3, 1, 2)]) for each in coords.unbind(1)]
            return [torch.stack(windows, 1) * math.sqrt(fmap1.shape[3])]

    @staticmethod
    def backward(fmap1: Tensor, fmap2: Tensor, coords: Tensor, corr_grad: Tensor, radius: int) -> list[Tensor]:
        """One displacement at a time, which takes no more memory than the maps."""
        leaves = first, second, places = [each.detach().float().requires_grad_() for each in (fmap1, fmap2, coords)]
        size, steps = places.new_tensor([fmap2.shape[2], fmap2.shape[1]]), range(-radius, radius + 1)
        with torch.enable_grad():
            for shift, given in zip(itertools.product(steps, steps), corr_grad.detach().unbind(2)):
                grid = (2 * (places + places.new_tensor(shift)) + 1) / size - 1
                samples = _operators.grid_sample(second.permute(0, 3, 1, 2), grid.flatten(1, 2)).unflatten(
                    2, grid.shape[1:3]
                )
                ((samples * first.permute(0, 3, 1, 2)[:, :, None]).sum(1) * given).sum().backward()
        return [leaf.grad.to(like) for leaf, like in zip(leaves, (fmap1, fmap2, coords)) if leaf.grad is not None]
