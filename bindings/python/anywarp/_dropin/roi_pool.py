"""The RoI max pooling of mmcv and mmdetection 1.x, in PyTorch. Unlike torchvision's, it does not round the boxes."""

from __future__ import annotations

import torch
from torch import Tensor

from .errors import ArgumentError
from .outputs import store_all


def _bins(first: Tensor, last: Tensor, scale: float, count: int, size: int) -> tuple[Tensor, Tensor]:
    """Where each box's bins start and end along one axis. Those of a box without extent are empty."""
    start, side = first[:, None] * scale, (last[:, None] + 1) * scale - first[:, None] * scale
    edges = torch.arange(count + 1).to(side) * (side / count) + start
    starts, ends = edges[:, :-1].floor().clamp(0, size).long(), edges[:, 1:].ceil().clamp(0, size).long()
    return starts, torch.where(side > 0, ends, starts)


def _pixels(starts: Tensor, ends: Tensor) -> Tensor:
    """A row of indices for each bin. A short bin repeats its last."""
    steps = torch.arange(max(int((ends - starts).max()), 1), device=starts.device)
    return torch.minimum(starts[:, None] + steps, ends[:, None] - 1).clamp(min=0)


def _check(input: Tensor, rois: Tensor) -> None:
    if input.ndim != 4 or rois.shape[1:] != (5,):
        raise ArgumentError(
            f"RoI pooling needs an [N, C, H, W] input and [R, 5] rois, but has {list(input.shape)} and {list(rois.shape)}"
        )
    if not (rois.isfinite().all() and ((rois[:, 0] >= 0) & (rois[:, 0] < len(input))).all()):
        raise ArgumentError(f"each row of rois must be finite, and start with the index of one of {len(input)} images")


class Mmcv:
    """`argmax` is a pixel's index in its plane, or -1 for an empty bin."""

    @staticmethod
    def roi_pool_forward(
        input: Tensor,
        rois: Tensor,
        output: Tensor,
        argmax: Tensor,
        pooled_height: int,
        pooled_width: int,
        spatial_scale: float,
    ) -> None:
        _check(input, rois)
        if min(pooled_height, pooled_width) < 1:
            raise ArgumentError(
                f"the pooled height and width must be positive, but are {pooled_height}, {pooled_width}"
            )
        _, channels, height, width = input.shape
        rois, pixels = rois.detach().to(torch.promote_types(rois.dtype, torch.float32)), input.detach().flatten(2).mT
        pixels = pixels.contiguous()
        rows = _bins(rois[:, 2], rois[:, 4], spatial_scale, pooled_height, height)
        columns = _bins(rois[:, 1], rois[:, 3], spatial_scale, pooled_width, width)
        values = pixels.new_empty(len(rois), pooled_height, pooled_width, channels)
        places = torch.empty_like(values, dtype=torch.int32)
        for box, (image, *ends) in enumerate(zip(rois[:, 0].long().tolist(), *rows, *columns)):
            ys, xs = _pixels(*ends[:2]), _pixels(*ends[2:])
            indices = (ys[:, None, :, None] * width + xs[None, :, None, :]).flatten(2)
            values[box], best = pixels[image][indices].max(2)
            places[box] = indices.gather(2, best)
        is_empty = ((rows[1] <= rows[0])[:, :, None] | (columns[1] <= columns[0])[:, None, :])[..., None]
        results = values.masked_fill_(is_empty, 0), places.masked_fill_(is_empty, -1)
        store_all([output, argmax], [each.permute(0, 3, 1, 2).contiguous() for each in results])

    @staticmethod
    def roi_pool_backward(
        grad_output: Tensor,
        rois: Tensor,
        argmax: Tensor,
        grad_input: Tensor,
        pooled_height: int,
        pooled_width: int,
        spatial_scale: float,
    ) -> None:
        _check(grad_input, rois)
        _, channels, height, width = grad_input.shape
        planes = rois[:, :1].long() * channels + torch.arange(channels, device=rois.device)
        indices = planes[:, :, None, None] * (height * width) + argmax.clamp(min=0)
        given = grad_output.detach().masked_fill(argmax < 0, 0).to(grad_input)
        found = grad_input.new_zeros(grad_input.numel()).index_add_(0, indices.flatten(), given.flatten())
        store_all([grad_input], [found])


class Mmdetection:
    @staticmethod
    def forward(
        features: Tensor, rois: Tensor, out_h: int, out_w: int, spatial_scale: float, output: Tensor, argmax: Tensor
    ) -> int:
        Mmcv.roi_pool_forward(features, rois, output, argmax, out_h, out_w, spatial_scale)
        return 1

    @staticmethod
    def backward(grad_output: Tensor, rois: Tensor, argmax: Tensor, spatial_scale: float, grad_input: Tensor) -> int:
        Mmcv.roi_pool_backward(grad_output, rois, argmax, grad_input, argmax.shape[2], argmax.shape[3], spatial_scale)
        return 1
