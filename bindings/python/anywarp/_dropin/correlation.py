"""spatial-correlation-sampler, and RAFT's `alt_cuda_corr`."""

from __future__ import annotations

import itertools
import math
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from .. import _operators
from .._call import native
from .._schema import Operation, Pair, operation, untraced
from ..torch import SpatialCorrelation
from ..torch._bridge import apply, gradients, output_shapes


@untraced
def _lead(parameters: str, axis: int) -> int:
    op = Operation("spatial_correlation", parameters)
    native(op)
    given = op.given()
    return 0 if given["patch_size"][axis] % 2 else int(given["dilation_patch"][axis]) // 2


class Window:
    """The sampler's and mmcv's correlation, with the shifts of their CUDA kernels, which checkpoints were trained with.

    Along an axis with an even patch, those lie half of `dilation_patch` before the operator's. Moving the second input that
    far makes up for it.
    """

    def __init__(self, op: Operation) -> None:
        self._op = op
        self._down, self._right = _lead(op.parameters, 0), _lead(op.parameters, 1)

    def _moved(self, input1: Tensor, input2: Tensor) -> list[Tensor]:
        return [pad(input1, (0, self._right, 0, self._down)), pad(input2, (self._right, 0, self._down, 0))]

    def forward(self, input1: Tensor, input2: Tensor, backend: str = "auto") -> Tensor:
        if not (self._down or self._right):
            return apply(self._op, [input1, input2], backend)
        *_, height, width = output_shapes(self._op, [input1, input2])[0]
        return apply(self._op, self._moved(input1, input2), backend)[..., :height, :width].contiguous()

    def backward(self, input1: Tensor, input2: Tensor, given: Tensor) -> list[Tensor]:
        if not (self._down or self._right):
            return gradients(self._op, [input1, input2, given], [0, 1])
        shape, moved = output_shapes(self._op, [input1, input2])[0], self._moved(input1, input2)
        if list(given.shape) != shape:
            raise ValueError(f"grad_output needs shape {shape}, but has shape {list(given.shape)}")
        *_, height, width = output_shapes(self._op, moved)[0]
        first, second = gradients(self._op, [*moved, pad(given, (0, width - shape[4], 0, height - shape[3]))], [0, 1])
        first, second = first[..., : input1.shape[2], : input1.shape[3]], second[..., self._down :, self._right :]
        return [first.contiguous(), second.contiguous()]


def window(
    kH: int,
    kW: int,
    patchH: int,
    patchW: int,
    padH: int,
    padW: int,
    dilationH: int,
    dilationW: int,
    dilation_patchH: int,
    dilation_patchW: int,
    dH: int,
    dW: int,
) -> Window:
    taps = (dH, dW), (padH, padW), (dilationH, dilationW)
    return Window(
        operation("spatial_correlation", (patchH, patchW), (kH, kW), *taps, (dilation_patchH, dilation_patchW))
    )


def spatial_correlation_sample(
    input1: Tensor,
    input2: Tensor,
    kernel_size: Pair = 1,
    patch_size: Pair = 1,
    stride: Pair = 1,
    padding: Pair = 0,
    dilation: Pair = 1,
    dilation_patch: Pair = 1,
    *,
    backend: str = "auto",
) -> Tensor:
    op = operation("spatial_correlation", patch_size, kernel_size, stride, padding, dilation, dilation_patch)
    return Window(op).forward(input1, input2, backend)


class SpatialCorrelationSampler(SpatialCorrelation):
    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self._function = spatial_correlation_sample


class Sampler:
    spatial_correlation_sample, SpatialCorrelationSampler = spatial_correlation_sample, SpatialCorrelationSampler


# So that a pickled model names what is public.
spatial_correlation_sample.__module__ = SpatialCorrelationSampler.__module__ = "spatial_correlation_sampler"


class SamplerBackend:
    @staticmethod
    def forward(input1: Tensor, input2: Tensor, *sizes: int) -> Tensor:
        with torch.no_grad():
            return window(*sizes).forward(input1, input2)

    @staticmethod
    def backward(input1: Tensor, input2: Tensor, grad_output: Tensor, *sizes: int) -> list[Tensor]:
        return window(*sizes).backward(input1, input2, grad_output)


class Raft:
    """The maps are `[B, H, W, C]`, and `coords` is `[B, N, H, W, 2]` with x first. The x displacement varies slowest."""

    @staticmethod
    def forward(fmap1: Tensor, fmap2: Tensor, coords: Tensor, radius: int) -> list[Tensor]:
        op, maps = (
            operation("corr_lookup", radius=radius),
            [each.permute(0, 3, 1, 2).contiguous() for each in (fmap1, fmap2)],
        )
        with torch.no_grad():
            windows = [apply(op, [*maps, each.permute(0, 3, 1, 2)]) for each in coords.unbind(1)]
            if not windows:
                return [fmap1.new_empty(len(fmap1), 0, (2 * radius + 1) ** 2, *fmap1.shape[1:3])]
            return [torch.stack(windows, 1) * math.sqrt(fmap1.shape[3])]

    @staticmethod
    def backward(fmap1: Tensor, fmap2: Tensor, coords: Tensor, corr_grad: Tensor, radius: int) -> list[Tensor]:
        """One displacement at a time, which takes no more memory than the maps."""
        shape = [*coords.shape[:2], (2 * radius + 1) ** 2, *coords.shape[2:4]]
        if radius < 0 or list(corr_grad.shape) != shape:
            raise ValueError(f"for the radius {radius}, corr_grad needs shape {shape}, but has {list(corr_grad.shape)}")
        leaves = first, second, places = [each.detach().float().requires_grad_() for each in (fmap1, fmap2, coords)]
        size, steps = places.new_tensor([fmap2.shape[2], fmap2.shape[1]]), range(-radius, radius + 1)
        with torch.enable_grad():
            for shift, given in zip(itertools.product(steps, steps), corr_grad.detach().unbind(2)):
                grid = (2 * (places + places.new_tensor(shift)) + 1) / size - 1
                samples = _operators.grid_sample(second.permute(0, 3, 1, 2), grid.flatten(1, 2)).unflatten(
                    2, grid.shape[1:3]
                )
                ((samples * first.permute(0, 3, 1, 2)[:, :, None]).sum(1) * given).sum().backward()
        return [leaf.grad.to(like) for leaf, like in zip(leaves, (fmap1, fmap2, coords)) if leaf.grad is not None]
