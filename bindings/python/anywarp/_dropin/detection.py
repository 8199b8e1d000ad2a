"""mmdetection 1.x's RoIAlign, and what it knows of its own build."""

from __future__ import annotations

import torch
from torch import Tensor

from .._schema import operation
from ..torch._bridge import apply, gradients
from .outputs import backward_into, forward_into


def _legacy(rois: Tensor, scale: float) -> Tensor:
    """Version 1's boxes as aligned ones at scale 1. They include their last pixel, and may shrink to nothing."""
    image, first, last = rois.to(torch.promote_types(rois.dtype, torch.float32)).split([1, 2, 2], 1)
    return torch.cat([image, first * scale + 0.5, torch.maximum(last + 1, first) * scale + 0.5], 1)


class RoiAlign:
    """The gradient does not depend on the features' values, so anything of their shape stands for them."""

    @staticmethod
    def forward_v1(
        features: Tensor, rois: Tensor, out_h: int, out_w: int, spatial_scale: float, sample_num: int, output: Tensor
    ) -> int:
        return forward_into(
            output,
            operation("roi_align", (out_h, out_w), 1.0, sample_num, True),
            [features, _legacy(rois, spatial_scale)],
        )

    @staticmethod
    def backward_v1(
        grad_output: Tensor,
        rois: Tensor,
        out_h: int,
        out_w: int,
        spatial_scale: float,
        sample_num: int,
        grad_input: Tensor,
    ) -> int:
        op = operation("roi_align", (out_h, out_w), 1.0, sample_num, True)
        return backward_into([grad_input], op, [grad_input, _legacy(rois, spatial_scale)], grad_output)

    @staticmethod
    def forward_v2(
        features: Tensor, rois: Tensor, spatial_scale: float, out_h: int, out_w: int, sample_num: int, aligned: bool
    ) -> Tensor:
        with torch.no_grad():
            return apply(operation("roi_align", (out_h, out_w), spatial_scale, sample_num, aligned), [features, rois])

    @staticmethod
    def backward_v2(
        grad_output: Tensor,
        rois: Tensor,
        spatial_scale: float,
        out_h: int,
        out_w: int,
        batch: int,
        channels: int,
        height: int,
        width: int,
        sample_num: int,
        aligned: bool,
    ) -> Tensor:
        op = operation("roi_align", (out_h, out_w), spatial_scale, sample_num, aligned)
        return gradients(op, [grad_output.new_zeros(batch, channels, height, width), rois, grad_output], [0])[0]

    # mmdetection 1.0's names.
    forward, backward = forward_v1, backward_v1


class CompilingInfo:
    @staticmethod
    def get_compiler_version() -> str:
        return "none (anywarp)"

    @staticmethod
    def get_compiling_cuda_version() -> str:
        return "not available"


class Version:
    """mmdetection 1.x writes this module when it is built."""

    __version__ = short_version = "1.0.0"
