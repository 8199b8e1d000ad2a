"""anywarp's own operators, and those of PyTorch and torchvision that they replace."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from ...._schema import SCHEMAS, Operation, operation, with_inputs
from ..value import Graph, Value
from .table import rule


def _forward(g: Graph, op: Operation, inputs: Sequence[Value]) -> Any:
    results = g.results({"Declared": op}, [each.to("F32") for each in inputs])
    return results[0] if len(results) == 1 else results


def _backward(g: Graph, op: Operation, operands: Sequence[Value], wanted: Sequence[int]) -> list[Value]:
    return g.results({"Gradients": [*op, wanted]}, [each.to("F32") for each in operands])


def _own(name: str, g: Graph, inputs: Sequence[Value], parameters: str, _: str) -> Any:
    return _forward(g, Operation(name, parameters), inputs)


for _name in SCHEMAS:
    rule(f"anywarp::{_name}")(functools.partial(_own, _name))
rule("anywarp::backward")(
    lambda g, name, parameters, operands, wanted, _: _backward(g, Operation(name, parameters), operands, wanted)
)


def _grid(mode: int, padding: int, align_corners: bool, *_: Any) -> Operation:
    modes, paddings = ["bilinear", "nearest", "bicubic"], ["zeros", "border", "reflection"]
    return operation("grid_sample", modes[mode], paddings[padding], align_corners)


rule("grid_sampler_2d")(lambda g, x, grid, *options: _forward(g, _grid(*options), [x, grid]))
rule("grid_sampler_2d_backward")(
    lambda g, given, x, grid, *options: _backward(g, _grid(*options), [x, grid, given], [0, 1])
)


def _deformable(x: Value, weight: Value, offset: Value, mask: Value, bias: Value, *sizes: Any) -> tuple[Operation, Any]:
    return with_inputs(
        "deform_conv", [x, offset, mask if sizes[-1] else None, weight, bias], sizes[:2], sizes[2:4], sizes[4:6]
    )


rule("torchvision::deform_conv2d")(lambda g, *arguments: _forward(g, *_deformable(*arguments)))


@rule("torchvision::_deform_conv2d_backward")
def _deformable_gradients(g: Graph, given: Value, *arguments: Any) -> list[Value]:
    op, inputs = _deformable(*arguments)
    of_input, of_offset, *of_mask, of_weight, of_bias = _backward(g, op, [*inputs, given], list(range(len(inputs))))
    return [of_input, of_weight, of_offset, *(of_mask or [g.full(arguments[3].shape, 0)]), of_bias]


@rule("torchvision::roi_align")
def _roi_align(
    g: Graph, x: Value, rois: Value, scale: float, height: int, width: int, ratio: int, aligned: bool
) -> Any:
    return _forward(g, operation("roi_align", (height, width), scale, ratio, aligned), [x, rois])


@rule("torchvision::_roi_align_backward")
def _roi_align_gradient(g: Graph, given: Value, rois: Value, scale: float, *sizes: Any) -> Value:
    op = operation("roi_align", sizes[:2], scale, *sizes[6:])
    # The node takes the image, but reads only its shape.
    return _backward(g, op, [g.full(sizes[2:6], 0), rois, given], [0])[0]
