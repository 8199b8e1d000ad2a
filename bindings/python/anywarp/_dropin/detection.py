"""What mmdetection 1.x and Deformable DETR need besides deformable convolution."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy
import torch
from torch import Tensor

from .._arrays import Floats, floats
from .._schema import operation
from ..torch._bridge import apply, gradients, is_captured
from .outputs import backward_into, forward_into


def _legacy(rois: Tensor, scale: float) -> Tensor:
    """Version 1's boxes as aligned ones at scale 1. They include their last pixel, and may shrink to nothing."""
    image, first, last = rois.float().split([1, 2, 2], 1)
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


def _overlaps(box: Floats, others: Floats, extra: int) -> Any:
    """Intersection over union. A side is `extra` longer than its ends are apart."""
    common = (numpy.minimum(box[2:4], others[:, 2:4]) - numpy.maximum(box[:2], others[:, :2]) + extra).clip(0).prod(1)
    with numpy.errstate(invalid="ignore", divide="ignore"):
        return common / (
            (box[2:4] - box[:2] + extra).prod() + (others[:, 2:4] - others[:, :2] + extra).prod(1) - common
        )


def suppress(boxes: Tensor, scores: Tensor, threshold: float, extra: int, *, at_threshold: bool = False) -> Tensor:
    """The indices of the boxes that no better one overlaps, best first."""
    if scores.numel() and (boxes.ndim != 2 or boxes.shape[1] < 4) or list(scores.shape) != [len(boxes)]:
        raise ValueError(f"nms needs [N, 4] boxes and [N] scores, but has {list(boxes.shape)} and {list(scores.shape)}")
    corners, order, kept = floats(boxes), numpy.argsort(-floats(scores), kind="stable"), []
    while len(order):
        kept.append(int(order[0]))
        overlaps = _overlaps(corners[order[0]], corners[order[1:]], extra)
        order = order[1:][~(overlaps >= threshold if at_threshold else overlaps > threshold)]
    return torch.tensor(kept, dtype=torch.long, device=boxes.device)


def _detections(dets: Tensor) -> Tensor:
    """Rows of a box and its score. Further columns are left out."""
    if dets.numel() == 0:
        return dets.reshape(0, 5)
    if dets.ndim != 2 or dets.shape[1] < 5:
        raise ValueError(f"nms needs rows of x1, y1, x2, y2 and a score, but has shape {list(dets.shape)}")
    return dets[:, :5]


class NmsCuda:
    @staticmethod
    def nms(dets: Tensor, threshold: float) -> Tensor:
        return suppress(dets, _detections(dets)[:, 4], threshold, 1).sort().values


class NmsCpu:
    @staticmethod
    def nms(dets: Tensor, threshold: float) -> Tensor:
        return suppress(dets, _detections(dets)[:, 4], threshold, 1, at_threshold=True).sort().values

    @staticmethod
    def soft_nms(dets: Tensor, threshold: float, method: int, sigma: float, min_score: float) -> Tensor:
        """Rows of a box, its lowered score and its index. Method 1 lowers linearly, and 2 by a Gaussian."""
        rest, kept = numpy.column_stack([floats(_detections(dets)), numpy.arange(len(dets), dtype=numpy.float32)]), []
        while len(rest):
            best = rest[:, 4].argmax()
            kept.append(rest[best].tolist())
            overlaps, rest = numpy.delete(_overlaps(rest[best], rest, 1), best), numpy.delete(rest, best, 0)
            lowered = numpy.where(overlaps > threshold, 1 - overlaps if method == 1 else 0, 1)
            rest[:, 4] *= numpy.exp(-(overlaps**2) / sigma) if method == 2 else lowered
            rest = rest[rest[:, 4] >= min_score]
        return dets.new_tensor(kept).reshape(-1, 6)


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


def check_starts(spatial_shapes: Tensor, level_start_index: Tensor) -> None:
    """The operator takes the levels to follow one another."""
    if spatial_shapes.shape[1:] == (2,) and not is_captured([spatial_shapes, level_start_index]):
        starts = list(itertools.accumulate((h * w for h, w in spatial_shapes.tolist()), initial=0))[:-1]
        if level_start_index.tolist()[: len(starts)] != starts:
            raise ValueError(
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
