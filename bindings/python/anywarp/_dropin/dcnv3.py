"""The compiled modules of DCNv3 and DCNv4. `im2col_step`, `d_stride` and `block_thread` change no result."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._schema import Operation, operation
from ..torch._bridge import apply, gradients
from .attention import packed_attention
from .errors import ArgumentError
from .outputs import by_autograd


class Sampling(NamedTuple):
    """In the order of the originals' arguments."""

    kernel_h: int
    kernel_w: int
    stride_h: int
    stride_w: int
    pad_h: int
    pad_w: int
    dilation_h: int
    dilation_w: int
    group: int
    group_channels: int
    offset_scale: float

    def _operation(self, name: str, input: Tensor, remove_center: int, **more: Any) -> Operation:
        if input.ndim == 4 and input.shape[3] != self.group * self.group_channels:
            raise ArgumentError(
                f"group={self.group} times group_channels={self.group_channels} "
                f"is not the input's {input.shape[3]} channels"
            )
        return operation(
            name,
            kernel_size=(self.kernel_h, self.kernel_w),
            stride=(self.stride_h, self.stride_w),
            padding=(self.pad_h, self.pad_w),
            dilation=(self.dilation_h, self.dilation_w),
            offset_scale=self.offset_scale,
            remove_center=bool(remove_center),
            **more,
        )

    def version3(self, input: Tensor, mask: Tensor, remove_center: int) -> Operation:
        """The operator takes the groups from the mask."""
        op = self._operation("dcnv3", input, remove_center)
        channels = self.group * (self.kernel_h * self.kernel_w - bool(remove_center))
        if mask.ndim == 4 and mask.shape[3] != channels:
            raise ArgumentError(
                f"with group={self.group}, a kernel of {self.kernel_h} by {self.kernel_w} and "
                f"remove_center={remove_center}, mask needs {channels} channels, but has {mask.shape[3]}"
            )
        return op

    def version4(self, input: Tensor, remove_center: int, softmax: bool) -> Operation:
        return self._operation("dcnv4", input, remove_center, groups=self.group, softmax=bool(softmax))


def _split(function: str, arguments: tuple[Any, ...], *counts: int) -> tuple[Sampling, tuple[Any, ...]]:
    """The sampling's arguments, and the others, of which there may be any of these counts."""
    first = len(Sampling._fields)
    if len(arguments) - first not in counts:
        raise TypeError(
            f"{function} takes {first + counts[-1]} arguments from kernel_h on, but was given {len(arguments)}"
        )
    return Sampling(*arguments[:first]), arguments[first:]


class DcnV3:
    """Version 1.0 has no `remove_center`."""

    @staticmethod
    def dcnv3_forward(input: Tensor, offset: Tensor, mask: Tensor, *arguments: Any) -> Tensor:
        sampling, (_, *remove_center) = _split("dcnv3_forward", arguments, 1, 2)
        with torch.no_grad():
            return apply(sampling.version3(input, mask, any(remove_center)), [input, offset, mask])

    @staticmethod
    def dcnv3_backward(input: Tensor, offset: Tensor, mask: Tensor, *arguments: Any) -> list[Tensor]:
        sampling, (grad_output, _, *remove_center) = _split("dcnv3_backward", arguments, 2, 3)
        op = sampling.version3(input, mask, any(remove_center))
        return gradients(op, [input, offset, mask, grad_output], range(3))


class DcnV4:
    @staticmethod
    def dcnv4_forward(input: Tensor, offset_mask: Tensor, *arguments: Any) -> Tensor:
        sampling, (_, remove_center, _, _, softmax) = _split("dcnv4_forward", arguments, 5)
        with torch.no_grad():
            return apply(sampling.version4(input, remove_center, softmax), [input, offset_mask])

    @staticmethod
    def dcnv4_backward(input: Tensor, offset_mask: Tensor, *arguments: Any) -> list[Tensor]:
        sampling, (_, grad_output, remove_center, _, _, softmax) = _split("dcnv4_backward", arguments, 6)
        return gradients(sampling.version4(input, remove_center, softmax), [input, offset_mask, grad_output], range(2))

    @staticmethod
    def flash_deform_attn_forward(
        value: Tensor, shapes: Tensor, level_starts: Tensor, loc_attn: Tensor, im2col_step: int, K: int, *_: int
    ) -> Tensor:
        with torch.no_grad():
            return packed_attention(value, shapes, level_starts, loc_attn, K)

    @staticmethod
    def flash_deform_attn_backward(
        value: Tensor,
        shapes: Tensor,
        level_starts: Tensor,
        loc_attn: Tensor,
        grad_output: Tensor,
        im2col_step: int,
        K: int,
        *_: int,
    ) -> list[Tensor]:
        def attend(value: Tensor, loc_attn: Tensor) -> Tensor:
            return packed_attention(value, shapes, level_starts, loc_attn, K)

        return by_autograd(attend, [value, loc_attn], grad_output)
