"""The operators. docs/operators.md has their formulas, and docs/python.md what they accept."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy

from . import _operations
from ._arrays import floats, is_tensor
from ._call import apply, operation
from ._operations import Pair

# A NumPy array or a torch tensor.
Array = TypeVar("Array")


def correlation(
    input1: Array,
    input2: Any,
    pad_size: int | None = None,
    kernel_size: int = 1,
    max_displacement: int = 4,
    stride1: int = 1,
    stride2: int = 1,
    corr_multiply: int = 1,
    window: str = "nvidia",
    *,
    backend: str = "auto",
) -> Array:
    """FlowNet2's and PWC-Net's cost volume of two `[N, C, H, W]` maps. `pad_size` is by default `max_displacement`."""
    pad_size = max_displacement if pad_size is None else pad_size
    op = _operations.correlation(pad_size, kernel_size, max_displacement, stride1, stride2, corr_multiply, window)
    result: Array = apply(op, [input1, input2], backend)
    return result


def spatial_correlation(
    input1: Array,
    input2: Any,
    kernel_size: Pair = 1,
    patch_size: Pair = 1,
    stride: Pair = 1,
    padding: Pair = 0,
    dilation: Pair = 1,
    dilation_patch: Pair = 1,
    *,
    backend: str = "auto",
) -> Array:
    """spatial-correlation-sampler's and mmcv's: a plain sum, of shape `[N, patch height, patch width, Ho, Wo]`."""
    op = _operations.spatial_correlation(kernel_size, patch_size, stride, padding, dilation, dilation_patch)
    result: Array = apply(op, [input1, input2], backend)
    return result


def resample2d(input: Array, flow: Any, kernel_size: int = 1, bilinear: bool = True, *, backend: str = "auto") -> Array:
    """Samples `input` at each pixel plus its `flow`, `[N, 2, H, W]` with x first. The border is replicated."""
    result: Array = apply(_operations.resample2d(kernel_size, bilinear), [input, flow], backend)
    return result


def channelnorm(input: Array, norm_deg: int = 2, *, backend: str = "auto") -> Array:
    """The length of each pixel's vector, `[N, 1, H, W]`. As in the original, `norm_deg` is ignored."""
    result: Array = apply(_operations.CHANNELNORM, [input], backend)
    return result


def ms_deform_attn(
    value: Array, spatial_shapes: Any, sampling_locations: Any, attention_weights: Any, *, backend: str = "auto"
) -> Array:
    """Deformable DETR's attention, `[N, Q, M * D]`.

    It takes `[N, S, M, D]`, each level's height and width, `[N, Q, M, L, P, 2]` with x first, and `[N, Q, M, L, P]`.
    """
    result: Array = apply(
        _operations.ATTENTION, [value, spatial_shapes, sampling_locations, attention_weights], backend
    )
    return result


def deform_conv2d(
    input: Array,
    offset: Any,
    weight: Any,
    bias: Any = None,
    stride: Pair = 1,
    padding: Pair = 0,
    dilation: Pair = 1,
    mask: Any = None,
    *,
    backend: str = "auto",
) -> Array:
    """As `torchvision.ops.deform_conv2d`: version 1, or version 2 with a mask."""
    result: Array = apply(
        *_operations.deform_conv(input, offset, mask, weight, bias, stride, padding, dilation), backend
    )
    return result


def roi_align(
    input: Array,
    boxes: Any,
    output_size: Pair,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
    *,
    mode: str = "avg",
    backend: str = "auto",
) -> Array:
    """As `torchvision.ops.roi_align`. `boxes` is `[R, 5]` with the image's index first, or a list of `[R, 4]` for each image.

    The mode `max` is mmcv's, and has no gradient.
    """
    if isinstance(boxes, (list, tuple)) and all(getattr(each, "ndim", 0) == 2 for each in boxes):
        boxes = _numbered(boxes)
    result: Array = apply(
        _operations.roi_align(output_size, spatial_scale, sampling_ratio, aligned, mode), [input, boxes], backend
    )
    return result


def _numbered(boxes: Sequence[Any]) -> Any:
    if boxes and all(map(is_tensor, boxes)):
        import torch

        return torch.cat([torch.nn.functional.pad(each.float(), (1, 0), value=n) for n, each in enumerate(boxes)])
    return numpy.concatenate(
        [numpy.insert(floats(each), 0, n, 1) for n, each in enumerate(boxes)] or [numpy.empty((0, 5), "f4")]
    )


def grid_sample(
    input: Array,
    grid: Any,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
    *,
    backend: str = "auto",
) -> Array:
    """As `torch.nn.functional.grid_sample`, in two dimensions."""
    op = operation("grid_sample", mode=mode, padding_mode=padding_mode, align_corners=bool(align_corners))
    result: Array = apply(op, [input, grid], backend)
    return result
