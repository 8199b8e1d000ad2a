"""CARAFE, in PyTorch: upsampling in which each new pixel has its own kernel over the old ones around it."""

from __future__ import annotations

import functools

import torch
from torch import Tensor
from torch.nn.functional import unfold

from .errors import ArgumentError
from .outputs import by_autograd, store_all


def _carafe(features: Tensor, masks: Tensor, kernel_size: int, group_size: int, scale_factor: int) -> Tensor:
    if features.ndim != 4:
        raise ArgumentError(f"features needs shape [N, C, H, W], but has {list(features.shape)}")
    batch, channels, height, width = features.shape
    if kernel_size < 1 or kernel_size % 2 == 0:
        raise ArgumentError(f"kernel_size must be odd and positive, but is {kernel_size}")
    if group_size < 1 or channels % group_size:
        raise ArgumentError(f"group_size={group_size} does not divide the {channels} channels")
    taps = kernel_size**2
    shape = [batch, group_size * taps, height * scale_factor, width * scale_factor]
    if list(masks.shape) != shape:
        raise ArgumentError(
            f"with kernel_size={kernel_size}, group_size={group_size} and scale_factor={scale_factor}, "
            f"masks needs shape {shape}, but has {list(masks.shape)}"
        )
    windows = unfold(features, kernel_size, padding=kernel_size // 2)
    windows = windows.view(batch, group_size, channels // group_size, taps, height, width)
    kernels = masks.to(features).reshape(batch, group_size, taps, height, scale_factor, width, scale_factor)
    return torch.einsum("ngckyx,ngkyvxu->ngcyvxu", windows, kernels).reshape(batch, channels, *shape[2:])


class MmdetectionNaive:
    @staticmethod
    def forward(
        features: Tensor, masks: Tensor, kernel_size: int, group_size: int, scale_factor: int, output: Tensor
    ) -> int:
        with torch.no_grad():
            return store_all([output], [_carafe(features, masks, kernel_size, group_size, scale_factor)])

    @staticmethod
    def backward(
        top_grad: Tensor,
        features: Tensor,
        masks: Tensor,
        kernel_size: int,
        group_size: int,
        scale_factor: int,
        *grads: Tensor,
    ) -> int:
        """The last two take the gradients of the features and the masks. Any before them are scratch."""
        carafe = functools.partial(_carafe, kernel_size=kernel_size, group_size=group_size, scale_factor=scale_factor)
        return store_all(grads[-2:], by_autograd(carafe, [features, masks], top_grad))


class Mmdetection:
    """`rfeatures` is how the features reach the backward pass."""

    @staticmethod
    def forward(
        features: Tensor,
        rfeatures: Tensor,
        masks: Tensor,
        rmasks: Tensor,
        kernel_size: int,
        group_size: int,
        scale_factor: int,
        routput: Tensor,
        output: Tensor,
    ) -> int:
        store_all([rfeatures], [features])
        return MmdetectionNaive.forward(features, masks, kernel_size, group_size, scale_factor, output)

    backward = MmdetectionNaive.backward


def _sizes(kernel_size: int, group_size: int, scale_factor: int) -> tuple[int, int, int]:
    return kernel_size, group_size, scale_factor


class Mmcv:
    @staticmethod
    def carafe_naive_forward(features: Tensor, masks: Tensor, output: Tensor, *sizes: int, **named: int) -> None:
        MmdetectionNaive.forward(features, masks, *_sizes(*sizes, **named), output)

    @staticmethod
    def carafe_naive_backward(
        top_grad: Tensor,
        features: Tensor,
        masks: Tensor,
        bottom_grad: Tensor,
        mask_grad: Tensor,
        *sizes: int,
        **named: int,
    ) -> None:
        MmdetectionNaive.backward(top_grad, features, masks, *_sizes(*sizes, **named), bottom_grad, mask_grad)

    @staticmethod
    def carafe_forward(
        features: Tensor,
        masks: Tensor,
        rfeatures: Tensor,
        routput: Tensor,
        rmasks: Tensor,
        output: Tensor,
        *sizes: int,
        **named: int,
    ) -> None:
        Mmdetection.forward(features, rfeatures, masks, rmasks, *_sizes(*sizes, **named), routput, output)

    @staticmethod
    def carafe_backward(
        top_grad: Tensor,
        rfeatures: Tensor,
        masks: Tensor,
        rtop_grad: Tensor,
        rbottom_grad_hs: Tensor,
        rbottom_grad: Tensor,
        rmask_grad: Tensor,
        bottom_grad: Tensor,
        mask_grad: Tensor,
        *sizes: int,
        **named: int,
    ) -> None:
        MmdetectionNaive.backward(top_grad, rfeatures, masks, *_sizes(*sizes, **named), bottom_grad, mask_grad)
