"""The operators as ONNX nodes: the standard's or mmcv's where there are any, and otherwise those of our own domain."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._schema import SCHEMAS, Operation

OPSET = 20


def is_exporting() -> bool:
    """Whether `torch.onnx.export` is capturing with `torch.export`."""
    return bool(hasattr(torch.onnx, "ops") and torch.onnx.is_in_onnx_export() and torch._C._get_tracing_state() is None)


def node(op: Operation, inputs: Sequence[Tensor], results: Sequence[Tensor]) -> Any:
    """It gives tensors like these results."""
    schema, given, like, rest = SCHEMAS[op.name], op.given(), results[0], iter(inputs)
    places = [
        None if is_optional and not given.pop(name) else next(rest) for name, is_optional in schema.inputs.items()
    ]

    def make(name: str, operands: Sequence[Tensor | None], **attributes: Any) -> Any:
        # An operand of another float type would make the graph invalid.
        operands = [each.to(like.dtype) if each is not None and each.is_floating_point() else each for each in operands]
        attributes = {key: int(value) if isinstance(value, bool) else value for key, value in attributes.items()}
        call, version = (name, operands, attributes), 1 if "::" in name else OPSET
        if len(results) == 1:
            return torch.onnx.ops.symbolic(*call, dtype=like.dtype, shape=like.shape, version=version)
        dtypes, shapes = [each.dtype for each in results], [each.shape for each in results]
        return tuple(torch.onnx.ops.symbolic_multi_out(*call, dtypes=dtypes, shapes=shapes, version=version))

    if op.name == "grid_sample":
        return torch.nn.functional.grid_sample(inputs[0], inputs[1].to(like.dtype), **given)
    if op.name == "deform_conv":
        image, offset, mask, weight, bias = places
        assert image is not None and offset is not None and weight is not None
        groups = {
            "group": image.shape[1] // weight.shape[1],
            "offset_group": offset.shape[1] // (2 * weight[0, 0].numel()),
        }
        taps = {"strides": given["stride"], "pads": given["padding"] * 2, "dilations": given["dilation"]}
        return make("DeformConv", [image, weight, offset, bias, mask], **groups, **taps)
    if op.name == "roi_align":
        (height, width), (image, rois) = given["output_size"], inputs
        bins = {"output_height": height, "output_width": width, "spatial_scale": given["spatial_scale"]}
        bins["sampling_ratio"] = max(given["sampling_ratio"], 0)
        if given.get("mode") == "max":
            return make("mmcv::MMCVRoiAlign", inputs, mode="max", aligned=given["aligned"], **bins)
        shift = "half_pixel" if given["aligned"] else "output_half_pixel"
        return make("RoiAlign", [image, rois[:, 1:], rois[:, 0].long()], coordinate_transformation_mode=shift, **bins)
    if op.name == "ms_deform_attn":
        value, sizes, locations, weights = inputs
        areas = sizes.long()[:, 0] * sizes.long()[:, 1]
        return make(
            "mmdeploy::MMCVMultiScaleDeformableAttention",
            [value, sizes.long(), areas.cumsum(0) - areas, locations, weights],
        )
    return make(f"anywarp::{schema.title}", places, **given)
