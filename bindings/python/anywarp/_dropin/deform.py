"""The deformable convolutions of mmdetection 1.x, BasicSR and DCNv2."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .._schema import Operation, Pair, pair, with_inputs
from ..torch._bridge import apply, gradients
from . import deform_pool
from .errors import ArgumentError
from .outputs import forward_into, store_all


def deform_conv(
    input: Tensor, offset: Tensor, mask: Tensor | None, weight: Tensor, bias: Tensor | None, *taps: Pair
) -> tuple[Operation, list[Tensor]]:
    """The taps are the stride, the padding and the dilation."""
    if mask is not None and mask.ndim == offset.ndim == 4 and 2 * mask.shape[1] != offset.shape[1]:
        raise ArgumentError(f"mask needs half of offset's {offset.shape[1]} channels, but has {mask.shape[1]}")
    return with_inputs("deform_conv", [input, offset, mask, weight, bias], *taps)


def is_before_the_map(offset: Tensor, weight: Tensor, *taps: Pair) -> Tensor:
    """Which offsets put their tap at -1 or less. The originals give those no gradient.

    The operator, like torchvision, gives one at exactly -1, which is where a new layer has the taps in its padding.
    """
    starts = [
        torch.arange(count, device=offset.device)[:, None] * dilation
        + torch.arange(size, device=offset.device) * stride
        - padding
        for count, size, stride, padding, dilation in zip(weight.shape[2:], offset.shape[2:], *map(pair, taps))
    ]
    rows, columns = torch.broadcast_tensors(starts[0][:, None, :, None], starts[1][None, :, None, :])
    limits = (-1 - torch.stack([rows, columns], 2)).flatten(0, 2).to(offset.dtype)
    return offset <= limits.repeat(offset.shape[1] // len(limits), 1, 1)


def _gradients(
    op: Operation, inputs: list[Tensor], given: Tensor, count: int, weight: Tensor, *taps: Pair
) -> list[Tensor]:
    """Those of the first `count` inputs."""
    found = gradients(op, [*inputs, given], range(count))
    return [found[0], found[1].masked_fill(is_before_the_map(inputs[1], weight, *taps), 0), *found[2:]]


def check_shapes(
    input: Tensor, offset: Tensor, weight: Tensor, kernel: tuple[int, int], group: int, deformable_group: int
) -> None:
    """The operator takes the kernel and the groups from the shapes. The originals are told them, and the two must agree."""
    if not input.ndim == offset.ndim == weight.ndim == 4:
        return  # The operator says so.
    if tuple(weight.shape[2:]) != kernel:
        raise ArgumentError(
            f"the kernel is given as {kernel[0]} high and {kernel[1]} wide, but weight has shape {list(weight.shape)}"
        )
    for name, count, side, total in [
        ("group", group, "input", input.shape[1]),
        ("group", group, "output", weight.shape[0]),
        ("deformable_group", deformable_group, "input", input.shape[1]),
    ]:
        if count < 1 or total % count:
            raise ArgumentError(f"{name}={count} does not divide the {total} {side} channels")
    if weight.shape[1] * group != input.shape[1]:
        raise ArgumentError(
            f"with group={group}, weight {list(weight.shape)} does not fit {input.shape[1]} input channels"
        )
    channels = 2 * deformable_group * kernel[0] * kernel[1]
    if offset.shape[1] != channels:
        raise ArgumentError(
            f"with deformable_group={deformable_group}, offset needs {channels} channels, but has {offset.shape[1]}"
        )


class BasicSr:
    """Version 1 has widths before heights, and version 2 heights before widths. mmcv takes these names as keywords."""

    @staticmethod
    def deform_conv_forward(
        input: Tensor,
        weight: Tensor,
        offset: Tensor,
        output: Tensor,
        columns: Tensor,
        ones: Tensor,
        kW: int,
        kH: int,
        dW: int,
        dH: int,
        padW: int,
        padH: int,
        dilationW: int,
        dilationH: int,
        group: int,
        deformable_group: int,
        im2col_step: int,
    ) -> int:
        check_shapes(input, offset, weight, (kH, kW), group, deformable_group)
        return forward_into(
            output, *deform_conv(input, offset, None, weight, None, (dH, dW), (padH, padW), (dilationH, dilationW))
        )

    @staticmethod
    def deform_conv_backward_input(
        input: Tensor,
        offset: Tensor,
        gradOutput: Tensor,
        gradInput: Tensor,
        gradOffset: Tensor,
        weight: Tensor,
        columns: Tensor,
        kW: int,
        kH: int,
        dW: int,
        dH: int,
        padW: int,
        padH: int,
        dilationW: int,
        dilationH: int,
        group: int,
        deformable_group: int,
        im2col_step: int,
    ) -> int:
        check_shapes(input, offset, weight, (kH, kW), group, deformable_group)
        taps = (dH, dW), (padH, padW), (dilationH, dilationW)
        op, inputs = deform_conv(input, offset, None, weight, None, *taps)
        with torch.no_grad():
            return store_all([gradInput, gradOffset], _gradients(op, inputs, gradOutput, 2, weight, *taps))

    @staticmethod
    def deform_conv_backward_parameters(
        input: Tensor,
        offset: Tensor,
        gradOutput: Tensor,
        gradWeight: Tensor,
        columns: Tensor,
        ones: Tensor,
        kW: int,
        kH: int,
        dW: int,
        dH: int,
        padW: int,
        padH: int,
        dilationW: int,
        dilationH: int,
        group: int,
        deformable_group: int,
        scale: float,
        im2col_step: int,
    ) -> int:
        check_shapes(input, offset, gradWeight, (kH, kW), group, deformable_group)
        # The weight's gradient does not depend on its values, so anything of its shape will do.
        op, inputs = deform_conv(input, offset, None, gradWeight, None, (dH, dW), (padH, padW), (dilationH, dilationW))
        with torch.no_grad():
            gradWeight.add_(gradients(op, [*inputs, gradOutput], [2])[0], alpha=scale)
        return 1

    @staticmethod
    def modulated_deform_conv_forward(
        input: Tensor,
        weight: Tensor,
        bias: Tensor,
        ones: Tensor,
        offset: Tensor,
        mask: Tensor,
        output: Tensor,
        columns: Tensor,
        kernel_h: int,
        kernel_w: int,
        stride_h: int,
        stride_w: int,
        pad_h: int,
        pad_w: int,
        dilation_h: int,
        dilation_w: int,
        group: int,
        deformable_group: int,
        with_bias: bool,
    ) -> None:
        check_shapes(input, offset, weight, (kernel_h, kernel_w), group, deformable_group)
        taps = (stride_h, stride_w), (pad_h, pad_w), (dilation_h, dilation_w)
        forward_into(output, *deform_conv(input, offset, mask, weight, bias if with_bias else None, *taps))

    @staticmethod
    def modulated_deform_conv_backward(
        input: Tensor,
        weight: Tensor,
        bias: Tensor,
        ones: Tensor,
        offset: Tensor,
        mask: Tensor,
        columns: Tensor,
        grad_input: Tensor,
        grad_weight: Tensor,
        grad_bias: Tensor,
        grad_offset: Tensor,
        grad_mask: Tensor,
        grad_output: Tensor,
        kernel_h: int,
        kernel_w: int,
        stride_h: int,
        stride_w: int,
        pad_h: int,
        pad_w: int,
        dilation_h: int,
        dilation_w: int,
        group: int,
        deformable_group: int,
        with_bias: bool,
    ) -> None:
        check_shapes(input, offset, weight, (kernel_h, kernel_w), group, deformable_group)
        taps = (stride_h, stride_w), (pad_h, pad_w), (dilation_h, dilation_w)
        op, inputs = deform_conv(input, offset, mask, weight, bias if with_bias else None, *taps)
        with torch.no_grad():
            found = _gradients(op, inputs, grad_output, len(inputs), weight, *taps)
        store_all([grad_input, grad_offset, grad_mask, grad_weight, grad_bias], found)


class Mmdetection:
    deform_conv_forward_cuda = BasicSr.deform_conv_forward
    deform_conv_backward_input_cuda = BasicSr.deform_conv_backward_input
    deform_conv_backward_parameters_cuda = BasicSr.deform_conv_backward_parameters
    modulated_deform_conv_cuda_forward = BasicSr.modulated_deform_conv_forward
    modulated_deform_conv_cuda_backward = BasicSr.modulated_deform_conv_backward


class DcnV2(deform_pool.DcnV2Pooling):
    @staticmethod
    def dcn_v2_forward(
        input: Tensor,
        weight: Tensor,
        bias: Tensor,
        offset: Tensor,
        mask: Tensor,
        kernel_h: int,
        kernel_w: int,
        stride_h: int,
        stride_w: int,
        pad_h: int,
        pad_w: int,
        dilation_h: int,
        dilation_w: int,
        deformable_group: int,
    ) -> Tensor:
        check_shapes(input, offset, weight, (kernel_h, kernel_w), 1, deformable_group)
        with torch.no_grad():
            return apply(
                *deform_conv(
                    input, offset, mask, weight, bias, (stride_h, stride_w), (pad_h, pad_w), (dilation_h, dilation_w)
                )
            )

    @staticmethod
    def dcn_v2_backward(
        input: Tensor,
        weight: Tensor,
        bias: Tensor,
        offset: Tensor,
        mask: Tensor,
        grad_output: Tensor,
        kernel_h: int,
        kernel_w: int,
        stride_h: int,
        stride_w: int,
        pad_h: int,
        pad_w: int,
        dilation_h: int,
        dilation_w: int,
        deformable_group: int,
    ) -> list[Tensor]:
        check_shapes(input, offset, weight, (kernel_h, kernel_w), 1, deformable_group)
        taps = (stride_h, stride_w), (pad_h, pad_w), (dilation_h, dilation_w)
        return _gradients(*deform_conv(input, offset, mask, weight, bias, *taps), grad_output, 5, weight, *taps)


class DcnV2Ffi:
    """CenterNet's copy, from when it was built with `torch.utils.ffi`. It has the sizes of `DcnV2`, and no `group`."""

    @staticmethod
    def dcn_v2_cuda_forward(*arguments: Any) -> None:
        BasicSr.modulated_deform_conv_forward(*_ungrouped(*arguments))

    @staticmethod
    def dcn_v2_cuda_backward(*arguments: Any) -> None:
        BasicSr.modulated_deform_conv_backward(*_ungrouped(*arguments))

    dcn_v2_psroi_pooling_cuda_forward = deform_pool.Mmdetection.deform_psroi_pooling_cuda_forward
    dcn_v2_psroi_pooling_cuda_backward = deform_pool.Mmdetection.deform_psroi_pooling_cuda_backward


def _ungrouped(*arguments: Any) -> tuple[Any, ...]:
    """As BasicSR's, with one group and a bias."""
    return *arguments[:-1], 1, arguments[-1], True
