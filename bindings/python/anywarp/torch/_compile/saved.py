"""What a call of a compiled graph holds for its backward passes."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch import Tensor

from .pruning import MODIFIED, memory_of

# A tensor of up to this many elements is copied for a repetition, in case it changes meanwhile.
_SMALL = 1 << 12


def _version(value: Any) -> int:
    return value._version if isinstance(value, Tensor) and not value.is_inference() else 0


class Saved:
    def __init__(self, arguments: Sequence[Any], written: Collection[int]) -> None:
        def lasting(at: int, value: Any) -> Any:
            is_loose = isinstance(value, Tensor) and not value.requires_grad
            return value.clone() if is_loose and (at in written or value.numel() <= _SMALL) else value

        self.arguments = [lasting(*each) for each in enumerate(arguments)]
        self._versions = list(map(_version, self.arguments))
        self._tensors: list[tuple[Tensor, int]] = []
        # The ends of the compiled function's own autograd graph. The edges go by the output's number.
        self.leaves: list[Tensor] = []
        self.edges: dict[int, Any] = {}

    def recording(self, written: Sequence[Tensor]) -> contextlib.AbstractContextManager[Any]:
        """Autograd would refuse a pass if any saved tensor has changed, even one that only other outputs need.

        It does not check what a hook has packed, so that check can wait until it is known what the pass reads.
        """
        if torch._C._autograd._top_saved_tensors_default_hooks(True):  # type: ignore[attr-defined, unused-ignore]
            return contextlib.nullcontext()
        changing, tensors = set(map(memory_of, written)), self._tensors

        def pack(tensor: Tensor) -> Tensor:
            packed = tensor.detach().clone() if changing and memory_of(tensor) in changing else tensor.detach()
            tensors.append((packed, _version(packed)))
            return packed

        return torch.autograd.graph.saved_tensors_hooks(pack, lambda packed: packed)

    def modified(self) -> set[int]:
        """The memory of the tensors that have changed since the forward pass saved them."""
        return {memory_of(each) for each, version in self._tensors if _version(each) != version}

    def check_arguments(self, places: Collection[int]) -> None:
        if any(_version(self.arguments[at]) != self._versions[at] for at in places):
            raise RuntimeError(MODIFIED)


class Claim:
    """An output's hold on what was saved. It ends with the output's link, or with a pass that does not retain the graph."""

    def __init__(self, number: int, saved: Saved) -> None:
        self.number, self._saved = number, [saved]

    @property
    def saved(self) -> Saved:
        if not self._saved:
            raise RuntimeError(
                "Trying to backward through the graph a second time; pass retain_graph=True the first time"
            )
        return self._saved[0]

    def end(self) -> None:
        self._saved.clear()
