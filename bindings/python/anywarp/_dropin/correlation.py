"""spatial-correlation-sampler, whose correlation is also mmcv's."""

from __future__ import annotations

import warnings
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from .._call import native
from .._schema import Operation, Pair, operation, pair, untraced
from ..torch import SpatialCorrelation
from ..torch._bridge import apply, gradients, output_shapes
from .errors import ArgumentError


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
            raise ArgumentError(f"grad_output needs shape {shape}, but has shape {list(given.shape)}")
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


def _sample(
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


def _in_todays_order(options: tuple[Any, ...], named: dict[str, Any]) -> tuple[Any, ...]:
    """The function's fifth option was once `dilation_patch`. With a kernel of one pixel, it can only mean that."""
    if len(options) != 5 or "dilation_patch" in named or pair(options[0]) != [1, 1] or pair(options[4]) == [1, 1]:
        return options
    warnings.warn(
        "the sampler's fifth option is taken for dilation_patch, as in its early versions, since a kernel_size of 1 "
        "has no use for a dilation; pass it by name to choose",
        stacklevel=3,
    )
    return *options[:4], 1, options[4]


def spatial_correlation_sample(input1: Tensor, input2: Tensor, *options: Pair, **named: Any) -> Tensor:
    """The options are `kernel_size`, `patch_size`, `stride`, `padding`, `dilation` and `dilation_patch`."""
    return _sample(input1, input2, *_in_todays_order(options, named), **named)


class SpatialCorrelationSampler(SpatialCorrelation):
    def __init__(self, *options: Any, **named: Any) -> None:
        super().__init__(*options, **named)
        self._function = spatial_correlation_sample


class SpatialCorrelationSamplerFunction:
    """Later versions call `apply`, and the first ones an instance."""

    apply = staticmethod(spatial_correlation_sample)

    def __init__(self, kernel_size: Pair, patch_size: Pair, stride: Pair, padding: Pair, dilation_patch: Pair) -> None:
        self._options = kernel_size, patch_size, stride, padding, 1, dilation_patch

    def __call__(self, input1: Tensor, input2: Tensor) -> Tensor:
        return _sample(input1, input2, *self._options)


class Sampler:
    spatial_correlation_sample, SpatialCorrelationSampler = spatial_correlation_sample, SpatialCorrelationSampler
    SpatialCorrelationSamplerFunction = SpatialCorrelationSamplerFunction


# So that a pickled model names what is public.
spatial_correlation_sample.__module__ = SpatialCorrelationSampler.__module__ = "spatial_correlation_sampler"


def _of_any_version(sizes: tuple[int, ...]) -> Window:
    """Early versions pass no dilation."""
    return window(*([*sizes[:6], 1, 1, *sizes[6:]] if len(sizes) == 10 else sizes))


class SamplerBackend:
    @staticmethod
    def forward(input1: Tensor, input2: Tensor, *sizes: int) -> Tensor:
        with torch.no_grad():
            return _of_any_version(sizes).forward(input1, input2)

    @staticmethod
    def backward(input1: Tensor, input2: Tensor, grad_output: Tensor, *sizes: int) -> list[Tensor]:
        return _of_any_version(sizes).backward(input1, input2, grad_output)
