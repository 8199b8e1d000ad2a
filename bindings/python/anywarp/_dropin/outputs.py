"""The originals write into tensors that their callers made."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from .._call import Operation
from ..torch._bridge import apply, gradients


def _store(out: Tensor, result: Tensor) -> None:
    # In torch's own terms, so that a captured graph sees it.
    (out if out.shape == result.shape else out.resize_(result.shape)).copy_(result)


def forward_into(out: Tensor, op: Operation, inputs: Sequence[Tensor]) -> int:
    with torch.no_grad():
        _store(out, apply(op, inputs))
    return 1


def backward_into(outs: Sequence[Tensor | None], op: Operation, inputs: Sequence[Tensor], given: Tensor) -> int:
    """`outs` has a place for each input's gradient, or None."""
    wanted = {index: out for index, out in enumerate(outs) if out is not None}
    with torch.no_grad():
        for out, result in zip(wanted.values(), gradients(op, inputs, given, list(wanted))):
            _store(out, result)
    return 1
