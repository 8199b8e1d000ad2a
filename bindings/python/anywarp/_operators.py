"""The operators whose arguments follow another library's. `_derived.py` has the others.

docs/operators.md has their formulas, and docs/python.md what they accept.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy

from ._arrays import floats, is_tensor
from ._call import Array, apply
from ._schema import Pair, operation, with_inputs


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
    op = operation("correlation", max_displacement, pad_size, kernel_size, stride1, stride2, window, corr_multiply)
    return apply(op, backend, input1, input2)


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
    op = operation("spatial_correlation", patch_size, kernel_size, stride, padding, dilation, dilation_patch)
    return apply(op, backend, input1, input2)


def resample2d(input: Array, flow: Any, kernel_size: int = 1, bilinear: bool = True, *, backend: str = "auto") -> Array:
    """Samples `input` at each pixel plus its `flow`, `[N, 2, H, W]` with x first. The border is replicated."""
    return apply(operation("resample2d", bool(bilinear), kernel_size), backend, input, flow)


def channelnorm(input: Array, norm_deg: int = 2, *, backend: str = "auto") -> Array:
    """The length of each pixel's vector, `[N, 1, H, W]`. As in the original, `norm_deg` is ignored."""
    return apply(operation("channelnorm"), backend, input)


def ms_deform_attn(
    value: Array, spatial_shapes: Any, sampling_locations: Any, attention_weights: Any, *, backend: str = "auto"
) -> Array:
    """Deformable DETR's attention, `[N, Q, M * D]`.

    It takes `[N, S, M, D]`, each level's height and width, `[N, Q, M, L, P, 2]` with x first, and `[N, Q, M, L, P]`.
    """
    return apply(operation("ms_deform_attn"), backend, value, spatial_shapes, sampling_locations, attention_weights)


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
    op, inputs = with_inputs("deform_conv", [input, offset, mask, weight, bias], stride, padding, dilation)
    return apply(op, backend, input, *inputs[1:])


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
    op = operation("roi_align", output_size, spatial_scale, sampling_ratio, bool(aligned), mode)
    return apply(op, backend, input, boxes)


def _numbered(boxes: Sequence[Any]) -> Any:
    if boxes and all(map(is_tensor, boxes)):
        import torch

        wide = (each.to(torch.promote_types(each.dtype, torch.float32)) for each in boxes)
        return torch.cat([torch.nn.functional.pad(each, (1, 0), value=n) for n, each in enumerate(wide)])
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
    return apply(operation("grid_sample", mode, padding_mode, bool(align_corners)), backend, input, grid)
