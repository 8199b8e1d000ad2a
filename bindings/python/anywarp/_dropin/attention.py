"""The multi-scale deformable attention of Deformable DETR, which GroundingDINO, mmcv and DCNv4 also have."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import torch
from torch import Tensor

from .._schema import operation
from ..torch._bridge import apply, gradients, is_captured
from .errors import ArgumentError


def check_starts(spatial_shapes: Tensor, level_start_index: Tensor) -> None:
    """The operator takes the levels to follow one another."""
    if spatial_shapes.shape[1:] == (2,) and not is_captured([spatial_shapes, level_start_index]):
        starts = list(itertools.accumulate((h * w for h, w in spatial_shapes.tolist()), initial=0))[:-1]
        if level_start_index.tolist()[: len(starts)] != starts:
            raise ArgumentError(
                f"level_start_index must be {starts} for these levels, but is {level_start_index.tolist()}"
            )


class Attention:
    @staticmethod
    def ms_deform_attn_forward(
        value: Tensor,
        spatial_shapes: Tensor,
        level_start_index: Tensor,
        sampling_loc: Tensor,
        attn_weight: Tensor,
        im2col_step: int,
    ) -> Tensor:
        check_starts(spatial_shapes, level_start_index)
        with torch.no_grad():
            return apply(operation("ms_deform_attn"), [value, spatial_shapes, sampling_loc, attn_weight])

    @staticmethod
    def ms_deform_attn_backward(
        value: Tensor,
        spatial_shapes: Tensor,
        level_start_index: Tensor,
        sampling_loc: Tensor,
        attn_weight: Tensor,
        grad_output: Tensor,
        im2col_step: int,
    ) -> Sequence[Tensor]:
        check_starts(spatial_shapes, level_start_index)
        return gradients(
            operation("ms_deform_attn"), [value, spatial_shapes, sampling_loc, attn_weight, grad_output], [0, 2, 3]
        )


def packed_attention(value: Tensor, shapes: Tensor, starts: Tensor, packed: Tensor, points: int) -> Tensor:
    """DCNv4's form. Each head of a query has all its locations, and then its weights before their softmax."""
    check_starts(shapes, starts)
    count = len(shapes) * points
    if value.ndim != 4 or packed.ndim < 3 or math.prod(packed.shape[2:]) != value.shape[2] * 3 * count:
        raise ArgumentError(
            f"with {len(shapes)} levels and K={points}, value needs shape [N, S, heads, D] and loc_attn "
            f"[N, Q, heads, {3 * count}], but they have {list(value.shape)} and {list(packed.shape)}"
        )
    packed = packed.reshape(*packed.shape[:2], value.shape[2], 3 * count)
    locations = packed[..., : 2 * count].unflatten(3, (len(shapes), points, 2))
    weights = packed[..., 2 * count :].softmax(3, torch.promote_types(packed.dtype, torch.float32))
    return apply(operation("ms_deform_attn"), [value, shapes, locations, weights.unflatten(3, (len(shapes), points))])
