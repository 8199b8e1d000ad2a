"""DCNv2's Python layer, with the keys that its checkpoints have."""

from __future__ import annotations

from typing import Any, NoReturn

from torch import Tensor, nn

from .._operators import deform_conv2d
from .._schema import Pair, pair
from ..torch import DeformConv2d
from .deform import check_shapes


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


class DCNv2Pooling(nn.Module):
    """A class, since others derive from it."""

    def __init__(self, *_: Any, **__: Any) -> None:
        raise NotImplementedError(f"anywarp does not have dcn_v2.{type(self).__name__}")


class DCNPooling(DCNv2Pooling):
    pass


def dcn_v2_pooling(*_: Any) -> NoReturn:
    raise NotImplementedError("anywarp does not have dcn_v2.dcn_v2_pooling")


class Module:
    dcn_v2_conv, dcn_v2_pooling = dcn_v2_conv, dcn_v2_pooling
    DCNv2, DCN, DCNv2Pooling, DCNPooling = DCNv2, DCN, DCNv2Pooling, DCNPooling


# As in models that were pickled with the original.
DCNv2.__module__ = DCN.__module__ = "dcn_v2"
