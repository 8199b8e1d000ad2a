"""The originals write into tensors that their callers made."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from .._schema import Operation
from ..torch._bridge import apply, gradients, is_read_by_dynamo
from .errors import ArgumentError


def store(out: Tensor, result: Tensor) -> None:
    """`out` has the result's size, or is empty. This is in torch's own terms, so that a captured graph sees it."""
    if out.shape == result.shape:
        out.copy_(result)
    elif out.numel() == 0 and is_read_by_dynamo():
        # It refuses the method, but takes the operator.
        torch.ops.aten.resize_.default(out, result.shape).copy_(result)
    elif out.numel() == 0:
        out.resize_(result.shape).copy_(result)
    elif out.numel() == result.numel():
        out.copy_(result.view(out.shape))
    else:
        raise ArgumentError(f"the result has shape {list(result.shape)}, but the tensor for it has {list(out.shape)}")


def forward_into(out: Tensor, op: Operation, inputs: Sequence[Tensor]) -> int:
    with torch.no_grad():
        store(out, apply(op, inputs))
    return 1


def backward_into(outs: Sequence[Tensor | None], op: Operation, inputs: Sequence[Tensor], given: Tensor) -> int:
    """`outs` has a place for each input's gradient, or None."""
    wanted = {index: out for index, out in enumerate(outs) if out is not None}
    with torch.no_grad():
        for out, result in zip(wanted.values(), gradients(op, [*inputs, given], list(wanted))):
            store(out, result)
    return 1


def store_all(outs: Sequence[Tensor], results: Sequence[Tensor]) -> int:
    with torch.no_grad():
        for out, result in zip(outs, results):
            store(out, result)
    return 1


def by_autograd(function: Callable[..., Tensor], inputs: Sequence[Tensor], given: Tensor) -> list[Tensor]:
    """The inputs' gradients, for a function that is made of differentiable calls."""
    leaves = [each.detach().requires_grad_() for each in inputs]
    with torch.enable_grad():
        output = function(*leaves)
    if given.shape != output.shape:
        raise ArgumentError(f"grad_output needs shape {list(output.shape)}, but has shape {list(given.shape)}")
    return list(torch.autograd.grad(output, leaves, given))
