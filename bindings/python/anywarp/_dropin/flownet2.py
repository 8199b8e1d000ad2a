"""The three extensions of NVIDIA's flownet2-pytorch and vid2vid. They ignore `corr_multiply` and `norm_deg`."""

from __future__ import annotations

from collections.abc import Sequence

from torch import Tensor

from .._schema import operation
from ..torch._bridge import output_shapes
from .outputs import backward_into, forward_into


def _resizable(out: Tensor, shape: Sequence[int]) -> Tensor:
    """The correlation resizes its outputs, so a caller may use one for several sizes."""
    return out.resize_(0) if out.numel() and tuple(out.shape) != tuple(shape) else out


class Correlation:
    @staticmethod
    def forward(
        input1: Tensor,
        input2: Tensor,
        rbot1: Tensor,
        rbot2: Tensor,
        output: Tensor,
        pad_size: int,
        kernel_size: int,
        max_displacement: int,
        stride1: int,
        stride2: int,
        corr_multiply: int,
    ) -> int:
        op = operation("correlation", max_displacement, pad_size, kernel_size, stride1, stride2)
        return forward_into(_resizable(output, output_shapes(op, [input1, input2])[0]), op, [input1, input2])

    @staticmethod
    def backward(
        input1: Tensor,
        input2: Tensor,
        rbot1: Tensor,
        rbot2: Tensor,
        grad_output: Tensor,
        grad_input1: Tensor,
        grad_input2: Tensor,
        pad_size: int,
        kernel_size: int,
        max_displacement: int,
        stride1: int,
        stride2: int,
        corr_multiply: int,
    ) -> int:
        op = operation("correlation", max_displacement, pad_size, kernel_size, stride1, stride2)
        return backward_into(
            [_resizable(each, input1.shape) for each in (grad_input1, grad_input2)], op, [input1, input2], grad_output
        )


class Resample2d:
    @staticmethod
    def forward(image: Tensor, flow: Tensor, output: Tensor, kernel_size: int, bilinear: bool = True) -> int:
        return forward_into(output, operation("resample2d", bool(bilinear), kernel_size), [image, flow])

    @staticmethod
    def backward(
        image: Tensor,
        flow: Tensor,
        grad_output: Tensor,
        grad_image: Tensor,
        grad_flow: Tensor,
        kernel_size: int,
        bilinear: bool = True,
    ) -> int:
        return backward_into(
            [grad_image, grad_flow], operation("resample2d", bool(bilinear), kernel_size), [image, flow], grad_output
        )


class ChannelNorm:
    @staticmethod
    def forward(input: Tensor, output: Tensor, norm_deg: int) -> int:
        return forward_into(output, operation("channelnorm"), [input])

    @staticmethod
    def backward(input: Tensor, output: Tensor, grad_output: Tensor, grad_input: Tensor, norm_deg: int) -> int:
        return backward_into([grad_input], operation("channelnorm"), [input], grad_output)


class Ffi:
    """The names from when they were built with `torch.utils.ffi`."""

    Correlation_forward_cuda, Correlation_backward_cuda = Correlation.forward, Correlation.backward
    Resample2d_cuda_forward, Resample2d_cuda_backward = Resample2d.forward, Resample2d.backward
    ChannelNorm_cuda_forward, ChannelNorm_cuda_backward = ChannelNorm.forward, ChannelNorm.backward
