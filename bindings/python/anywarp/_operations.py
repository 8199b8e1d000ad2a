"""Each operator's parameters, as the public functions and the drop-in modules both give them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Union

from ._call import Operation, operation

Pair = Union[int, Sequence[int]]


def pair(value: Any) -> list[Any]:
    """Height and width. A single number stands for both."""
    values = list(value) if isinstance(value, (tuple, list)) or getattr(value, "ndim", 0) > 0 else [value]
    return values * 2 if len(values) == 1 else values


def correlation(
    pad_size: int,
    kernel_size: int,
    max_displacement: int,
    stride1: int,
    stride2: int,
    corr_multiply: int = 1,
    window: str = "nvidia",
) -> Operation:
    return operation(
        "correlation",
        pad_size=pad_size,
        kernel_size=kernel_size,
        max_displacement=max_displacement,
        stride1=stride1,
        stride2=stride2,
        corr_multiply=corr_multiply,
        window=window,
    )


def spatial_correlation(
    kernel_size: Pair, patch_size: Pair, stride: Pair, padding: Pair, dilation: Pair, dilation_patch: Pair
) -> Operation:
    return operation(
        "spatial_correlation",
        kernel_size=pair(kernel_size),
        patch_size=pair(patch_size),
        stride=pair(stride),
        padding=pair(padding),
        dilation=pair(dilation),
        dilation_patch=pair(dilation_patch),
    )


def resample2d(kernel_size: int, bilinear: bool) -> Operation:
    return operation("resample2d", kernel_size=kernel_size, bilinear=bool(bilinear))


def deform_conv(
    input: Any, offset: Any, mask: Any, weight: Any, bias: Any, stride: Pair, padding: Pair, dilation: Pair
) -> tuple[Operation, list[Any]]:
    """With its inputs, less those that are None."""
    op = operation(
        "deform_conv",
        stride=pair(stride),
        padding=pair(padding),
        dilation=pair(dilation),
        mask=mask is not None,
        bias=bias is not None,
    )
    return op, [each for each in (input, offset, mask, weight, bias) if each is not None]


def roi_align(
    output_size: Pair, spatial_scale: float, sampling_ratio: int, aligned: bool, mode: str = "avg"
) -> Operation:
    return operation(
        "roi_align",
        output_size=pair(output_size),
        spatial_scale=spatial_scale,
        sampling_ratio=sampling_ratio,
        aligned=bool(aligned),
        mode=mode,
    )


CHANNELNORM = Operation("channelnorm", "{}")
# Its inputs are the value, the levels' sizes, the locations and the weights.
ATTENTION = Operation("ms_deform_attn", "{}")
