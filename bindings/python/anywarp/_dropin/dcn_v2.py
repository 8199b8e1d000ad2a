"""DCNv2's Python layer, with the keys that its checkpoints have."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn

from .._operators import deform_conv2d
from .._schema import Pair, pair
from ..torch import DeformConv2d
from .deform import check_shapes, is_before_the_map
from .deform_pool import Pooling


def _with_their_gradient(offset: Tensor, weight: Tensor, *taps: Pair) -> Tensor:
    if not offset.requires_grad or offset.ndim != 4 or weight.ndim != 4:
        return offset
    return torch.where(is_before_the_map(offset, weight, *taps), offset.detach(), offset)


def dcn_v2_conv(
    input: Tensor,
    offset: Tensor,
    mask: Tensor,
    weight: Tensor,
    bias: Tensor,
    stride: Pair,
    padding: Pair,
    dilation: Pair,
    deformable_groups: int,
) -> Tensor:
    check_shapes(input, offset, weight, (weight.shape[-2], weight.shape[-1]), 1, deformable_groups)
    offset = _with_their_gradient(offset, weight, stride, padding, dilation)
    return deform_conv2d(input, offset, weight, bias, stride, padding, dilation, mask)


class DCNv2(DeformConv2d):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Pair,
        stride: Pair,
        padding: Pair,
        dilation: Pair = 1,
        deformable_groups: int = 1,
    ) -> None:
        super().__init__(in_channels, out_channels, kernel_size, stride, padding, dilation)
        self.deformable_groups = deformable_groups

    def reset_parameters(self) -> None:
        super().reset_parameters()
        nn.init.zeros_(self.get_parameter("bias"))

    def forward(self, input: Tensor, offset: Tensor, mask: Tensor | None = None) -> Tensor:
        check_shapes(input, offset, self.weight, (self.kernel_size[0], self.kernel_size[1]), 1, self.deformable_groups)
        taps: list[Any] = [self.stride, self.padding, self.dilation]
        offset = _with_their_gradient(offset, self.weight, *taps)
        return super().forward(input, offset, mask)


class DCN(DCNv2):
    """Predicts its own offsets and mask."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Pair,
        stride: Pair,
        padding: Pair,
        dilation: Pair = 1,
        deformable_groups: int = 1,
    ) -> None:
        super().__init__(in_channels, out_channels, kernel_size, stride, padding, dilation, deformable_groups)
        window: list[Any] = [tuple(pair(each)) for each in (kernel_size, stride, padding)]
        # As in the original, this one is never dilated.
        self.conv_offset_mask = nn.Conv2d(in_channels, 3 * deformable_groups * self.weight[0, 0].numel(), *window)
        self.init_offset()

    def init_offset(self) -> None:
        for parameter in self.conv_offset_mask.parameters():
            nn.init.zeros_(parameter)

    def forward(self, input: Tensor) -> Tensor:  # type: ignore[override]
        predicted = self.conv_offset_mask(input)
        third = predicted.shape[1] // 3
        return super().forward(input, predicted[:, : 2 * third], predicted[:, 2 * third :].sigmoid())


def dcn_v2_pooling(
    input: Tensor,
    rois: Tensor,
    offset: Tensor,
    spatial_scale: float,
    pooled_size: int,
    output_dim: int,
    no_trans: bool,
    group_size: int = 1,
    part_size: int | None = None,
    sample_per_part: int = 4,
    trans_std: float = 0.0,
) -> Tensor:
    parts = pooled_size if part_size is None else part_size
    pooling = Pooling(no_trans, spatial_scale, output_dim, group_size, pooled_size, parts, sample_per_part, trans_std)
    return pooling.pool(input, rois, offset)


class DCNv2Pooling(nn.Module):
    def __init__(
        self,
        spatial_scale: float,
        pooled_size: int,
        output_dim: int,
        no_trans: bool,
        group_size: int = 1,
        part_size: int | None = None,
        sample_per_part: int = 4,
        trans_std: float = 0.0,
    ) -> None:
        super().__init__()
        self.spatial_scale, self.pooled_size, self.output_dim = spatial_scale, pooled_size, output_dim
        self.no_trans, self.group_size, self.sample_per_part = no_trans, group_size, sample_per_part
        self.part_size, self.trans_std = pooled_size if part_size is None else part_size, trans_std

    def _pooling(self) -> Pooling:
        return Pooling(*[getattr(self, name) for name in Pooling._fields])

    def forward(self, input: Tensor, rois: Tensor, offset: Tensor) -> Tensor:
        return self._pooling().pool(input, rois, offset)


class DCNPooling(DCNv2Pooling):
    """Predicts its own offsets and mask, from a first pooling without them."""

    def __init__(
        self,
        spatial_scale: float,
        pooled_size: int,
        output_dim: int,
        no_trans: bool,
        group_size: int = 1,
        part_size: int | None = None,
        sample_per_part: int = 4,
        trans_std: float = 0.0,
        deform_fc_dim: int = 1024,
    ) -> None:
        super().__init__(
            spatial_scale, pooled_size, output_dim, no_trans, group_size, part_size, sample_per_part, trans_std
        )
        self.deform_fc_dim = width = deform_fc_dim
        if not no_trans:
            bins = pooled_size**2
            hidden = [nn.Linear(bins * output_dim, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()]
            self.offset_mask_fc = nn.Sequential(*hidden, nn.Linear(width, 3 * bins))
            for parameter in self.offset_mask_fc[-1].parameters():
                nn.init.zeros_(parameter)

    def forward(self, input: Tensor, rois: Tensor) -> Tensor:  # type: ignore[override]
        plain = Pooling(True, *self._pooling()[1:]).pool(input, rois, input.new_empty(0))
        if self.no_trans:
            return plain
        predicted: Tensor = self.offset_mask_fc(plain.flatten(1)).unflatten(1, (3, *plain.shape[2:]))
        return super().forward(input, rois, predicted[:, :2]) * predicted[:, 2:].sigmoid()


class Module:
    dcn_v2_conv, dcn_v2_pooling = dcn_v2_conv, dcn_v2_pooling
    DCNv2, DCN, DCNv2Pooling, DCNPooling = DCNv2, DCN, DCNv2Pooling, DCNPooling


# As in models that were pickled with the original.
DCNv2.__module__ = DCN.__module__ = DCNv2Pooling.__module__ = DCNPooling.__module__ = "dcn_v2"
