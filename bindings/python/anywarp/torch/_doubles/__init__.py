"""The operators on `float64` tensors, as `gradcheck` needs them. No kernel has doubles, so these are the formulas in PyTorch."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ..._call import native
from ..._schema import SCHEMAS, Operation
from . import boxes, filters, samplers

# Each takes the inputs by position, the output's shape, and the parameters by name.
_FORMULAS: dict[str, Callable[..., Tensor]] = {
    each.__name__: each for module in (boxes, filters, samplers) for each in module.FORMULAS
}


def takes(op: Operation, inputs: Sequence[Tensor]) -> bool:
    """A result that has no operand with elements is zeros in any type."""
    return inputs[0].dtype is torch.float64 and op.name in _FORMULAS and all(each.numel() for each in inputs)


def _parameters(op: Operation) -> dict[str, Any]:
    given = op.given()
    for name, parameter in SCHEMAS[op.name].parameters.items():
        if name not in given:
            default = json.loads(parameter.default or "")
            given[name] = given[default] if isinstance(default, str) and parameter.hint != "str" else default
    return given


def forward(op: Operation, inputs: Sequence[Tensor]) -> Tensor:
    """Autograd can differentiate it."""
    (shape,), given = native(op).output_shapes([list(each.shape) for each in inputs]), _parameters(op)
    rest = (each.to("cpu", torch.float64) for each in inputs)
    places = [
        None if is_optional and not given.pop(name, False) else next(rest)
        for name, is_optional in SCHEMAS[op.name].inputs.items()
    ]
    if 0 in shape:
        return inputs[0].flatten()[:0].reshape(shape)
    return _FORMULAS[op.name](*places, shape, **given).reshape(shape).contiguous().to(inputs[0].device)


def backward(op: Operation, operands: Sequence[Tensor], wanted: Sequence[int]) -> list[Tensor]:
    # Inside a custom op, only this brings autograd back.
    with torch.inference_mode(False), torch.enable_grad():
        inputs = [each.detach().clone().requires_grad_(at in wanted) for at, each in enumerate(operands[:-1])]
        output, leaves = forward(op, inputs), [inputs[at] for at in wanted]
        found: Sequence[Tensor | None] = [None] * len(leaves)
        if output.requires_grad:
            found = torch.autograd.grad(
                output, leaves, operands[-1].reshape(output.shape).to(output), allow_unused=True
            )
    return [leaf.new_zeros(leaf.shape) if each is None else each.contiguous() for leaf, each in zip(leaves, found)]
