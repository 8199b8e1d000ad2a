"""The operators on tensors, with their gradients.

Ordinary calls go straight to the native half. Whatever captures a graph would not see through NumPy, so there they go
through `torch.library`'s custom ops, which cost several times as much for a call.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._arrays import Floats, floats
from .._call import Operation, native
from .._devices import device
from . import _onnx_nodes

# The operators, each with the inputs that have no gradient.
_FIXED = {
    "correlation": (),
    "spatial_correlation": (),
    "resample2d": (),
    "channelnorm": (),
    "deform_conv": (),
    "grid_sample": (),
    "roi_align": (1,),
    "ms_deform_attn": (1,),
    "corr_lookup": (0, 1, 2),
}
_HAS_CUSTOM_OPS = hasattr(getattr(torch, "library", None), "custom_op")


def _result_type(first: Tensor) -> torch.dtype:
    return first.dtype if first.is_floating_point() else torch.float32


def _like(values: Floats, tensor: Tensor) -> Tensor:
    result = torch.from_numpy(values)
    is_same = tensor.dtype is torch.float32 and tensor.device.type == "cpu"
    return result if is_same else result.to(_result_type(tensor)).to(tensor.device)


def _forward(op: Operation, inputs: Sequence[Tensor], backend: str) -> Tensor:
    if inputs[0].is_meta:
        return _empty_result(op, inputs)
    return _like(native(op).forward(device(backend), [floats(each) for each in inputs]), inputs[0])


def _backward(op: Operation, inputs: Sequence[Tensor], given: Tensor, wanted: Sequence[int]) -> list[Tensor]:
    # Only the CPU backend has these kernels, whichever ran the forward pass.
    found = native(op).backward(device("cpu"), [floats(each) for each in inputs], floats(given), wanted)
    return [_like(values, inputs[index]) for index, values in zip(wanted, found)]


def is_captured(inputs: Sequence[Tensor]) -> bool:
    """Whether a graph is being made, so that the tensors may have no values."""
    return _HAS_CUSTOM_OPS and (
        torch.compiler.is_compiling()
        or torch._C._get_tracing_state() is not None
        or any(type(each) not in (Tensor, torch.nn.Parameter) or each.is_meta for each in inputs)
    )


def apply(op: Operation, inputs: Sequence[Any], backend: str = "auto") -> Tensor:
    if not all(isinstance(each, Tensor) for each in inputs):
        place = next(each.device for each in inputs if isinstance(each, Tensor))
        inputs = [each if isinstance(each, Tensor) else torch.tensor(floats(each), device=place) for each in inputs]
    result: Tensor
    if not is_captured(inputs):
        is_recorded = torch.is_grad_enabled() and any(each.requires_grad for each in inputs)
        # Without custom ops, a trace would take the result for a constant. It does record a Function.
        is_recorded |= torch._C._get_tracing_state() is not None
        # Forward-mode derivatives are then refused, rather than lost.
        is_recorded |= getattr(getattr(torch.autograd, "forward_ad", None), "_current_level", -1) >= 0
        result = _Recorded.apply(op, backend, *inputs) if is_recorded else _forward(op, inputs, backend)
    elif _onnx_nodes.is_exporting():
        result = _onnx_nodes.node(op, inputs, _empty_result(op, inputs))
    else:
        result = getattr(torch.ops.anywarp, op.name)(list(inputs), op.parameters, backend)
    return result


def gradients(op: Operation, inputs: Sequence[Tensor], given: Tensor, wanted: Sequence[int]) -> list[Tensor]:
    """Those of the inputs that are `wanted`, from that of the output."""
    if is_captured([*inputs, given]):
        return list(torch.ops.anywarp.backward(*op, list(inputs), given, list(wanted)))
    if torch.is_grad_enabled() and any(each.requires_grad for each in (*inputs, given)):
        return list(_Gradients.apply(op, wanted, given, *inputs))
    return _backward(op, inputs, given, wanted)


def _all_gradients(
    op: Operation, inputs: Sequence[Tensor], given: Tensor, needed: Sequence[bool]
) -> list[Tensor | None]:
    wanted = [index for index, is_needed in enumerate(needed) if is_needed and index not in _FIXED[op.name]]
    found = dict(zip(wanted, gradients(op, inputs, given, wanted)))
    return [found.get(index) for index in range(len(inputs))]


class _Recorded(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, op: Operation, backend: str, *inputs: Tensor) -> Tensor:
        ctx.op = op
        ctx.save_for_backward(*inputs)
        return _forward(op, inputs, backend)

    @staticmethod
    def backward(ctx: Any, given: Tensor) -> tuple[Tensor | None, ...]:
        return (None, None, *_all_gradients(ctx.op, ctx.saved_tensors, given, ctx.needs_input_grad[2:]))


class _Gradients(torch.autograd.Function):
    """For `create_graph=True`, where a second derivative must fail rather than be zero."""

    @staticmethod
    def forward(ctx: Any, op: Operation, wanted: Sequence[int], given: Tensor, *inputs: Tensor) -> tuple[Tensor, ...]:
        ctx.op = op
        return tuple(_backward(op, inputs, given, wanted))

    @staticmethod
    def backward(ctx: Any, *_: Tensor) -> None:
        raise NotImplementedError(f"anywarp's {ctx.op.name} has no second derivative")


def output_shape(op: Operation, inputs: Sequence[Tensor]) -> list[int]:
    return native(op).output_shape([[int(side) for side in each.shape] for each in inputs])


def _empty_result(op: Operation, inputs: Sequence[Tensor]) -> Tensor:
    return inputs[0].new_empty(output_shape(op, inputs), dtype=_result_type(inputs[0]))


def _register(name: str) -> None:
    def remember(ctx: Any, inputs: tuple[list[Tensor], str, str], output: Tensor) -> None:
        ctx.op, ctx.needed = Operation(name, inputs[1]), [each.requires_grad for each in inputs[0]]
        ctx.save_for_backward(*inputs[0])

    custom = torch.library.custom_op(
        f"anywarp::{name}",
        lambda inputs, parameters, backend: _forward(Operation(name, parameters), inputs, backend),
        mutates_args=(),
        schema="(Tensor[] inputs, str parameters, str backend) -> Tensor",
    )
    custom.register_fake(lambda inputs, parameters, _: _empty_result(Operation(name, parameters), inputs))
    custom.register_autograd(
        lambda ctx, given: (_all_gradients(ctx.op, ctx.saved_tensors, given, ctx.needed), None, None),
        setup_context=remember,
    )


if _HAS_CUSTOM_OPS:
    for _name in _FIXED:
        _register(_name)
    torch.library.custom_op(
        "anywarp::backward",
        lambda name, parameters, inputs, given, wanted: _backward(Operation(name, parameters), inputs, given, wanted),
        mutates_args=(),
        schema="(str name, str parameters, Tensor[] inputs, Tensor given, int[] wanted) -> Tensor[]",
    ).register_fake(
        lambda _, __, inputs, ___, wanted: [inputs[index].new_empty(inputs[index].shape) for index in wanted]
    )
