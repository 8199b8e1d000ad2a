"""The two deformable RoI poolings: the position-sensitive one of DCNv2 and mmdetection 1.x, and mmcv's."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from .._schema import Operation, operation
from ..torch._bridge import apply, gradients
from .errors import ArgumentError
from .outputs import backward_into, forward_into, store_all


class Pooling(NamedTuple):
    """In the order of the originals' arguments."""

    no_trans: int
    spatial_scale: float
    output_dim: int
    group_size: int
    pooled_size: int
    part_size: int
    sample_per_part: int
    trans_std: float

    def _call(self, input: Tensor, rois: Tensor, offset: Tensor) -> tuple[Operation, list[Tensor]]:
        channels = self.output_dim * self.group_size**2
        if input.ndim == 4 and input.shape[1] != channels:
            raise ArgumentError(
                f"with output_dim={self.output_dim} and group_size={self.group_size}, "
                f"input needs {channels} channels, but has {input.shape[1]}"
            )
        if not self.no_trans and offset.shape[2:] != (self.part_size, self.part_size):
            raise ArgumentError(
                f"with part_size={self.part_size}, offset needs shape "
                f"[boxes, 2 * classes, {self.part_size}, {self.part_size}], but has {list(offset.shape)}"
            )
        op = operation(
            "deform_psroi_pool",
            output_size=self.pooled_size,
            spatial_scale=self.spatial_scale,
            group_size=self.group_size,
            samples=self.sample_per_part,
            gamma=self.trans_std,
            offset=not self.no_trans,
        )
        # The originals allow more offsets than boxes.
        return op, [input, rois] if self.no_trans else [input, rois, offset[: len(rois)]]

    def pool(self, input: Tensor, rois: Tensor, offset: Tensor) -> Tensor:
        return apply(*self._call(input, rois, offset))

    def gradients(self, given: Tensor, input: Tensor, rois: Tensor, offset: Tensor) -> list[Tensor]:
        op, inputs = self._call(input, rois, offset)
        if self.no_trans:
            return [gradients(op, [*inputs, given], [0])[0], torch.zeros_like(offset)]
        of_input, of_offset = gradients(op, [*inputs, given], [0, 2])
        return [of_input, pad(of_offset, [0] * 7 + [len(offset) - len(rois)])]

    def counts(self, input: Tensor, rois: Tensor, offset: Tensor) -> Tensor:
        """How many of each bin's samples lie in the map. The axes are box, class, x or y, row, column and sample."""
        size, samples = self.pooled_size, self.sample_per_part
        corners = (rois[:, None, 1:, None, None, None].abs() + 0.5).floor() * rois.sign()[:, None, 1:, None, None, None]
        first = corners[:, :, :2] * self.spatial_scale - 0.5
        side = ((corners[:, :, 2:] + 1) * self.spatial_scale - 0.5 - first).clamp(min=0.1)
        bins = torch.arange(size, device=rois.device)
        steps = torch.stack(torch.broadcast_tensors(bins, bins[:, None]))[..., None]
        shares = (steps + torch.arange(samples, device=rois.device) / samples) / size
        if not self.no_trans:
            parts = torch.div(bins * self.part_size, size, rounding_mode="floor")
            moves = offset[: len(rois)][:, :, parts][..., parts].unflatten(1, (offset.shape[1] // 2, 2))
            shares = shares + self.trans_std * moves[..., None]
        places, ends = first + side * shares, rois.new_tensor([input.shape[3], input.shape[2]]).view(2, 1, 1, 1)
        found = ((places >= -0.5) & (places <= ends - 0.5)).sum(5).prod(2)
        return found.repeat_interleave(self.output_dim // found.shape[1], 1).to(input)


class DcnV2Pooling:
    @staticmethod
    def dcn_v2_psroi_pooling_forward(input: Tensor, rois: Tensor, offset: Tensor, *sizes: Any) -> tuple[Tensor, Tensor]:
        with torch.no_grad():
            return Pooling(*sizes).pool(input, rois, offset), Pooling(*sizes).counts(input, rois, offset)

    @staticmethod
    def dcn_v2_psroi_pooling_backward(
        grad_output: Tensor, input: Tensor, rois: Tensor, offset: Tensor, count: Tensor, *sizes: Any
    ) -> Sequence[Tensor]:
        return Pooling(*sizes).gradients(grad_output, input, rois, offset)


class Mmdetection:
    @staticmethod
    def deform_psroi_pooling_cuda_forward(
        input: Tensor, rois: Tensor, offset: Tensor, output: Tensor, count: Tensor, *sizes: Any
    ) -> None:
        store_all([output, count], DcnV2Pooling.dcn_v2_psroi_pooling_forward(input, rois, offset, *sizes))

    @staticmethod
    def deform_psroi_pooling_cuda_backward(
        grad_output: Tensor,
        input: Tensor,
        rois: Tensor,
        offset: Tensor,
        count: Tensor,
        grad_input: Tensor,
        grad_offset: Tensor,
        *sizes: Any,
    ) -> None:
        store_all([grad_input, grad_offset], Pooling(*sizes).gradients(grad_output, input, rois, offset))


def _mmcv(
    offset: Tensor, pooled_height: int, pooled_width: int, spatial_scale: float, sampling_ratio: int, gamma: float
) -> Operation:
    return operation(
        "deform_roi_pool",
        output_size=(pooled_height, pooled_width),
        spatial_scale=spatial_scale,
        sampling_ratio=sampling_ratio,
        gamma=gamma,
        offset=offset.numel() > 0,
    )


class Mmcv:
    """An empty offset means none."""

    @staticmethod
    def deform_roi_pool_forward(
        input: Tensor, rois: Tensor, offset: Tensor, output: Tensor, *sizes: Any, **named: Any
    ) -> None:
        forward_into(output, _mmcv(offset, *sizes, **named), [input, rois, offset][: 3 if offset.numel() else 2])

    @staticmethod
    def deform_roi_pool_backward(
        grad_output: Tensor,
        input: Tensor,
        rois: Tensor,
        offset: Tensor,
        grad_input: Tensor,
        grad_offset: Tensor,
        *sizes: Any,
        **named: Any,
    ) -> None:
        count, op = 3 if offset.numel() else 2, _mmcv(offset, *sizes, **named)
        backward_into([grad_input, None, grad_offset][:count], op, [input, rois, offset][:count], grad_output)
