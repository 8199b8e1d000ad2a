"""DCNv4's Python layers, with the keys that its checkpoints have. Its own package cannot be installed without CUDA."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor, nn

from ..torch._bridge import apply
from .attention import packed_attention
from .dcnv3 import Sampling
from .errors import ArgumentError


class DCNv4Function:
    @staticmethod
    def apply(input: Tensor, offset_mask: Tensor, *arguments: Any) -> Tensor:
        *sampling, _, remove_center = arguments
        return apply(Sampling(*sampling).version4(input, remove_center, False), [input, offset_mask])


class FlashDeformAttnFunction:
    @staticmethod
    def apply(
        value: Tensor, shapes: Tensor, level_starts: Tensor, loc_attn: Tensor, im2col_step: int, K: int = 8
    ) -> Tensor:
        return packed_attention(value, shapes, level_starts, loc_attn, K)


def _reset(*, to_zero: list[nn.Linear], to_random: list[nn.Linear]) -> None:
    for layer in to_zero + to_random:
        for parameter in layer.parameters():
            nn.init.zeros_(parameter)
    for layer in to_random:
        nn.init.xavier_uniform_(layer.weight)


class DCNv4(nn.Module):
    """It takes and gives `[N, H * W, C]`. A map that is not square needs its `shape`."""

    def __init__(
        self,
        channels: int = 64,
        kernel_size: int = 3,
        stride: int = 1,
        pad: int = 1,
        dilation: int = 1,
        group: int = 4,
        offset_scale: float = 1.0,
        dw_kernel_size: int | None = None,
        center_feature_scale: bool = False,
        remove_center: bool = False,
        output_bias: bool = True,
        without_pointwise: bool = False,
        **_: Any,
    ) -> None:
        super().__init__()
        if group < 1 or channels % group:
            raise ArgumentError(f"group={group} does not divide the {channels} channels")
        self.channels, self.group, self.group_channels = channels, group, channels // group
        self.kernel_size, self.stride, self.pad, self.dilation = kernel_size, stride, pad, dilation
        self.offset_scale, self.remove_center, self.dw_kernel_size = offset_scale, int(remove_center), dw_kernel_size
        self.center_feature_scale, self.without_pointwise = center_feature_scale, without_pointwise
        if dw_kernel_size is not None:
            padding = (dw_kernel_size - 1) // 2
            self.offset_mask_dw = nn.Conv2d(channels, channels, dw_kernel_size, padding=padding, groups=channels)
        self.offset_mask = nn.Linear(channels, 8 * math.ceil(3 * group * (kernel_size**2 - self.remove_center) / 8))
        if not without_pointwise:
            self.value_proj, self.output_proj = (
                nn.Linear(channels, channels),
                nn.Linear(channels, channels, output_bias),
            )
        if center_feature_scale:
            self.center_feature_scale_proj_weight = nn.Parameter(torch.zeros(group, channels))
            self.center_feature_scale_proj_bias = nn.Parameter(torch.zeros(group))
        self._reset_parameters()

    def _reset_parameters(self) -> None:
        projections = [] if self.without_pointwise else [self.value_proj, self.output_proj]
        _reset(to_zero=[self.offset_mask], to_random=projections)

    def forward(self, input: Tensor, shape: tuple[int, int] | None = None) -> Tensor:
        source = input.unflatten(1, tuple(shape or [math.isqrt(input.shape[1])] * 2))
        values = source if self.without_pointwise else self.value_proj(source)
        if self.dw_kernel_size is not None:
            source = self.offset_mask_dw(source.movedim(3, 1)).movedim(1, 3)
        taps = [each for each in (self.kernel_size, self.stride, self.pad, self.dilation) for _ in "hw"]
        sizes = *taps, self.group, self.group_channels, self.offset_scale
        result = DCNv4Function.apply(values, self.offset_mask(source), *sizes, 0, self.remove_center)
        if self.center_feature_scale:
            gate = result @ self.center_feature_scale_proj_weight.T + self.center_feature_scale_proj_bias
            result = result + (values - result) * gate.sigmoid().repeat_interleave(self.group_channels, 3)
        result = result.flatten(1, 2)
        if not self.without_pointwise:
            result = self.output_proj(result)
        return result


class FlashDeformAttn(nn.Module):
    """Deformable DETR's attention layer."""

    def __init__(self, d_model: int = 256, n_levels: int = 4, n_heads: int = 8, n_points: int = 4) -> None:
        super().__init__()
        if n_heads < 1 or d_model % n_heads:
            raise ArgumentError(f"n_heads={n_heads} does not divide d_model={d_model}")
        self.d_model, self.n_levels, self.n_heads, self.n_points = d_model, n_levels, n_heads, n_points
        points = n_heads * n_levels * n_points
        self.sampling_offsets, self.attention_weights = nn.Linear(d_model, 2 * points), nn.Linear(d_model, points)
        self.value_proj, self.output_proj = nn.Linear(d_model, d_model), nn.Linear(d_model, d_model)
        self._reset_parameters()

    def _reset_parameters(self) -> None:
        """Each head starts out looking in a direction of its own, one pixel further with each point."""
        _reset(to_zero=[self.sampling_offsets, self.attention_weights], to_random=[self.value_proj, self.output_proj])
        angles = torch.arange(self.n_heads) * (math.tau / self.n_heads)
        ways = nn.functional.normalize(torch.stack([angles.cos(), angles.sin()], 1), math.inf)
        offsets = ways[:, None, None] * torch.arange(1, self.n_points + 1)[:, None]
        with torch.no_grad():
            self.sampling_offsets.bias.copy_(offsets.expand(-1, self.n_levels, -1, -1).flatten())

    def forward(
        self,
        query: Tensor,
        reference_points: Tensor,
        input_flatten: Tensor,
        input_spatial_shapes: Tensor,
        input_level_start_index: Tensor,
        input_padding_mask: Tensor | None = None,
    ) -> Tensor:
        if reference_points.shape[-1] not in (2, 4):
            raise ArgumentError(
                f"reference_points must be points or boxes, but has shape {list(reference_points.shape)}"
            )
        moves = self.sampling_offsets(query).unflatten(2, (self.n_heads, self.n_levels, self.n_points, 2))
        places = reference_points[:, :, None, :, None]
        if places.shape[-1] == 4:
            places = places[..., :2] + moves * places[..., 2:] / (2 * self.n_points)
        else:
            places = places + moves / input_spatial_shapes.flip(1)[:, None]
        packed = torch.cat([places.flatten(3), self.attention_weights(query).unflatten(2, (self.n_heads, -1))], 3)
        heads = self.value_proj(input_flatten).unflatten(2, (self.n_heads, -1))
        if input_padding_mask is not None:
            heads = torch.where(input_padding_mask[:, :, None, None], heads.new_zeros(()), heads)
        result: Tensor = self.output_proj(
            packed_attention(heads, input_spatial_shapes, input_level_start_index, packed, self.n_points)
        )
        return result


class Package:
    DCNv4, FlashDeformAttn = DCNv4, FlashDeformAttn
    DCNv4Function, FlashDeformAttnFunction = DCNv4Function, FlashDeformAttnFunction


# As in models that were pickled with the original.
DCNv4.__module__, FlashDeformAttn.__module__ = "DCNv4.modules.dcnv4", "DCNv4.modules.flash_deform_attn"
