"""The part of `mmcv._ext` that we have. mmcv passes scalars by keyword."""

from __future__ import annotations

import torch
from torch import Tensor

from .._schema import operation
from . import carafe, deform_pool, focal_loss, nms, roi_pool
from .attention import Attention, check_starts
from .correlation import window
from .deform import BasicSr
from .detection import CompilingInfo
from .errors import ArgumentError
from .outputs import backward_into, forward_into, store, store_all
from .stylegan import BiasActivation, FusedActivation, UpFirDn


def _mode(pool_mode: int) -> str:
    if pool_mode not in (0, 1):
        raise ArgumentError(f"pool_mode must be 0 for the maximum or 1 for the mean, but is {pool_mode}")
    return "avg" if pool_mode else "max"


class Extension(
    BasicSr,
    BiasActivation,
    CompilingInfo,
    UpFirDn,
    carafe.Mmcv,
    deform_pool.Mmcv,
    focal_loss.Mmcv,
    nms.Mmcv,
    roi_pool.Mmcv,
):
    fused_bias_leakyrelu = FusedActivation.fused_bias_act
    ms_deform_attn_forward = Attention.ms_deform_attn_forward

    @staticmethod
    def ms_deform_attn_backward(
        value: Tensor,
        spatial_shapes: Tensor,
        level_start_index: Tensor,
        sampling_loc: Tensor,
        attn_weight: Tensor,
        grad_output: Tensor,
        grad_value: Tensor,
        grad_sampling_loc: Tensor,
        grad_attn_weight: Tensor,
        im2col_step: int,
    ) -> None:
        check_starts(spatial_shapes, level_start_index)
        inputs = [value, spatial_shapes, sampling_loc, attn_weight]
        backward_into(
            [grad_value, None, grad_sampling_loc, grad_attn_weight], operation("ms_deform_attn"), inputs, grad_output
        )

    @staticmethod
    def correlation_forward(input1: Tensor, input2: Tensor, output: Tensor, *sizes: int, **named: int) -> None:
        with torch.no_grad():
            store(output, window(*sizes, **named).forward(input1, input2))

    @staticmethod
    def correlation_backward(
        grad_output: Tensor,
        input1: Tensor,
        input2: Tensor,
        grad_input1: Tensor,
        grad_input2: Tensor,
        *sizes: int,
        **named: int,
    ) -> None:
        with torch.no_grad():
            store_all([grad_input1, grad_input2], window(*sizes, **named).backward(input1, input2, grad_output))

    @staticmethod
    def roi_align_forward(
        input: Tensor,
        rois: Tensor,
        output: Tensor,
        argmax_y: Tensor,
        argmax_x: Tensor,
        aligned_height: int,
        aligned_width: int,
        spatial_scale: float,
        sampling_ratio: int,
        pool_mode: int,
        aligned: bool,
    ) -> None:
        op = operation(
            "roi_align", (aligned_height, aligned_width), spatial_scale, sampling_ratio, aligned, _mode(pool_mode)
        )
        forward_into(output, op, [input, rois])

    @staticmethod
    def roi_align_backward(
        grad_output: Tensor,
        rois: Tensor,
        argmax_y: Tensor,
        argmax_x: Tensor,
        grad_input: Tensor,
        aligned_height: int,
        aligned_width: int,
        spatial_scale: float,
        sampling_ratio: int,
        pool_mode: int,
        aligned: bool,
    ) -> None:
        op = operation(
            "roi_align", (aligned_height, aligned_width), spatial_scale, sampling_ratio, aligned, _mode(pool_mode)
        )
        backward_into([grad_input], op, [grad_input, rois], grad_output)
