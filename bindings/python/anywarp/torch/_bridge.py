"""The operators on tensors, with their gradients.

Ordinary calls go straight to the native half. Whatever captures a graph would not see through NumPy, so there they go
through `torch.library`'s custom ops, which cost several times as much for a call.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.dlpack import from_dlpack

from .._arrays import Floats, floats, place_of
from .._call import native, on_card, returned
from .._devices import device
from .._dlpack import card_of
from .._schema import SCHEMAS, Operation
from . import _doubles, _onnx_nodes
from ._compile.arithmetic import heavy
from ._compile.usage import WATCHING
from ._sizes import sized

_HAS_CUSTOM_OPS = hasattr(getattr(torch, "library", None), "custom_op")


def _result_type(first: Tensor) -> torch.dtype:
    return first.dtype if first.is_floating_point() else torch.float32


def _like(values: Floats, tensor: Tensor) -> Tensor:
    result = torch.from_numpy(values)
    is_same = tensor.dtype is torch.float32 and tensor.device.type == "cpu"
    return result if is_same else result.to(_result_type(tensor)).to(tensor.device)


def _tensor(value: Any, place: torch.device) -> Tensor:
    if isinstance(value, (list, tuple)) and is_captured([]):
        return torch.tensor(value, dtype=torch.float32, device=place)
    if place.type == "cuda" and card_of(value) == place.index:
        return from_dlpack(value)
    return torch.tensor(floats(value), device=place)


def _count(name: str, arguments: Sequence[Any], results: Sequence[Floats]) -> None:
    for usage in WATCHING:
        usage.in_engine += heavy(f"anywarp::{name}", arguments, results)


def _forward(op: Operation, inputs: Sequence[Tensor], backend: str) -> Any:
    if inputs[0].is_meta:
        return returned(_empty_results(op, inputs))
    if _doubles.takes(op, inputs):
        return _doubles.forward(op, inputs)
    on_their_card = on_card(op, inputs, backend, place_of(inputs[0]))
    if on_their_card is not None:
        return returned(on_their_card)
    results = native(op).forward(device(backend), [floats(each) for each in inputs])
    _count(op.name, [inputs, op.parameters], results)
    return returned([_like(values, inputs[0]) for values in results])


def _backward(op: Operation, operands: Sequence[Tensor], wanted: Sequence[int], backend: str) -> list[Tensor]:
    if _doubles.takes(op, operands):
        return _doubles.backward(op, operands, wanted)
    found = native(op).backward(device(backend), [floats(each) for each in operands], wanted)
    _count("backward", [*op, operands], found)
    return [_like(values, operands[index]) for index, values in zip(wanted, found)]


def is_read_by_dynamo() -> bool:
    """Whether `torch.compile` is reading the calling code, rather than running it."""
    return _HAS_CUSTOM_OPS and torch.compiler.is_dynamo_compiling()


def is_captured(inputs: Sequence[Tensor]) -> bool:
    """Whether a graph is being made, so that the tensors may have no values."""
    return _HAS_CUSTOM_OPS and (
        torch.compiler.is_compiling()
        or torch._C._get_tracing_state() is not None
        or any(type(each) not in (Tensor, torch.nn.Parameter) or each.is_meta for each in inputs)
    )


def apply(op: Operation, inputs: Sequence[Any], backend: str = "auto") -> Tensor:
    """For an operator that has one output."""
    result: Tensor = call(op, inputs, backend)
    return result


def call(op: Operation, inputs: Sequence[Any], backend: str) -> Any:
    """A tensor, or a tuple of them if the operator has several outputs."""
    if not all(isinstance(each, Tensor) for each in inputs):
        place = next(each.device for each in inputs if isinstance(each, Tensor))
        inputs = [each if isinstance(each, Tensor) else _tensor(each, place) for each in inputs]
    if not is_captured(inputs):
        is_recorded = torch.is_grad_enabled() and any(each.requires_grad for each in inputs)
        # Without custom ops, a trace would take the result for a constant. It does record a Function.
        is_recorded |= torch._C._get_tracing_state() is not None
        # Forward-mode derivatives are then refused, rather than lost.
        is_recorded |= getattr(getattr(torch.autograd, "forward_ad", None), "_current_level", -1) >= 0
        return _Recorded.apply(op, backend, *inputs) if is_recorded else _forward(op, inputs, backend)
    if _onnx_nodes.is_exporting():
        return _onnx_nodes.node(op, inputs, _empty_results(op, inputs))
    return getattr(torch.ops.anywarp, op.name)(list(inputs), op.parameters, backend)


def gradients(op: Operation, operands: Sequence[Tensor], wanted: Sequence[int], backend: str = "auto") -> list[Tensor]:
    """Those of the inputs that are `wanted`. The operands are the inputs, and then each output's gradient."""
    if is_captured(operands):
        return list(torch.ops.anywarp.backward(*op, list(operands), list(wanted), backend))
    if torch.is_grad_enabled() and any(each.requires_grad for each in operands):
        return list(_Gradients.apply(op, wanted, backend, *operands))
    return _backward(op, operands, wanted, backend)


def _all_gradients(ctx: Any, given: Sequence[Tensor], needed: Sequence[bool]) -> list[Tensor | None]:
    wanted = [index for index in native(ctx.op).differentiable(len(needed)) if needed[index]]
    found = dict(zip(wanted, gradients(ctx.op, [*ctx.saved_tensors, *given], wanted, ctx.backend)))
    return [found.get(index) for index in range(len(needed))]


class _Recorded(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, op: Operation, backend: str, *inputs: Tensor) -> Any:
        ctx.op, ctx.backend = op, backend
        ctx.save_for_backward(*inputs)
        return _forward(op, inputs, backend)

    @staticmethod
    def backward(ctx: Any, *given: Tensor) -> tuple[Tensor | None, ...]:
        return (None, None, *_all_gradients(ctx, given, ctx.needs_input_grad[2:]))


class _Gradients(torch.autograd.Function):
    """For `create_graph=True`, where a second derivative must fail rather than be zero."""

    @staticmethod
    def forward(ctx: Any, op: Operation, wanted: Sequence[int], backend: str, *operands: Tensor) -> tuple[Tensor, ...]:
        ctx.op = op
        return tuple(_backward(op, operands, wanted, backend))

    @staticmethod
    def backward(ctx: Any, *_: Tensor) -> None:
        raise NotImplementedError(f"anywarp's {ctx.op.name} has no second derivative")


def output_shapes(op: Operation, inputs: Sequence[Tensor]) -> list[list[int]]:
    if is_read_by_dynamo():
        # The compiler cannot look into the native half. It drops this call, whose values nothing reads.
        return [list(getattr(torch.ops.anywarp, op.name)(list(inputs), op.parameters, "auto").shape)]
    return sized(op, [each.shape for each in inputs])


def _empty_results(op: Operation, inputs: Sequence[Tensor]) -> list[Tensor]:
    shapes = sized(op, [each.shape for each in inputs])
    return [inputs[0].new_empty(shape, dtype=_result_type(inputs[0])) for shape in shapes]


def _register(name: str) -> None:
    def remember(ctx: Any, inputs: tuple[list[Tensor], str, str], output: Any) -> None:
        ctx.op, ctx.needed = Operation(name, inputs[1]), [each.requires_grad for each in inputs[0]]
        ctx.backend = inputs[2]
        ctx.save_for_backward(*inputs[0])

    custom = torch.library.custom_op(
        f"anywarp::{name}",
        lambda inputs, parameters, backend: _forward(Operation(name, parameters), inputs, backend),
        mutates_args=(),
        schema=f"(Tensor[] inputs, str parameters, str backend) -> ({', '.join(['Tensor'] * SCHEMAS[name].outputs)})",
    )
    custom.register_fake(lambda inputs, parameters, _: returned(_empty_results(Operation(name, parameters), inputs)))
    custom.register_autograd(
        lambda ctx, *given: (_all_gradients(ctx, given, ctx.needed), None, None), setup_context=remember
    )


if _HAS_CUSTOM_OPS:
    for _name in SCHEMAS:
        _register(_name)
    torch.library.custom_op(
        "anywarp::backward",
        lambda name, parameters, *rest: _backward(Operation(name, parameters), *rest),
        mutates_args=(),
        schema="(str name, str parameters, Tensor[] operands, int[] wanted, str backend) -> Tensor[]",
    ).register_fake(lambda _, __, operands, wanted, ___: [operands[at].new_empty(operands[at].shape) for at in wanted])
