"""Nodes that the engine runs in one go."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from torch import Tensor
from torch.fx import Node

from ... import _native
from ..._devices import device
from .lower import Facts, Lowering
from .transfer import MIRRORS, Kept, tensor_of, words_of
from .usage import Usage
from .value import Spec, Value


class Settings(NamedTuple):
    backend: str = "auto"
    precision: str = "f32"


class Slot(NamedTuple):
    """A node's value: as PyTorch would have laid it out, or else wherever the engine leaves it."""

    node: Node
    stays: bool


class Piece:
    def __init__(
        self, facts: Facts, nodes: Sequence[Node], wanted: Sequence[Slot], kept: Collection[Node], settings: Settings
    ) -> None:
        """`kept` are the nodes whose values come from the engine."""
        lowering = Lowering(facts, kept)
        for node in nodes:
            lowering.add(node)
        stored: list[tuple[Value, bool]] = []
        # Each with its spec, the order of its axes, and its place among the program's outputs.
        self.outputs: dict[Slot, tuple[Spec, Sequence[int], int]] = {}
        for slot in wanted:
            spec = facts.specs[slot.node]
            order = range(len(spec.shape)) if slot.stays else spec.order()
            value = lowering.value(slot.node).permute(*order)
            # A value is often saved in several shapes.
            twins = (at for at, (other, stays) in enumerate(stored) if stays and slot.stays and value.is_like(other))
            self.outputs[slot] = spec, order, next(twins, len(stored))
            if self.outputs[slot][2] == len(stored):
                stored.append((value, slot.stays))
        terms = [(value.dense(), stays) for value, stays in stored]
        self.inputs = {Slot(node, node in kept): order for node, order in lowering.inputs.items()}
        self._backend = settings.backend
        self.program = _native.Program(device(settings.backend), lowering.graph.draft, terms, settings.precision)

    def run(self, values: dict[Slot, Any], weights: Collection[Node], usage: Usage) -> None:
        def operand(slot: Slot, order: Sequence[int]) -> Any:
            value: Tensor | Kept = values[slot]
            if isinstance(value, Kept):
                return value.native
            words = words_of(value, order)
            # A backward pass gets a view of the weight, or an alias.
            is_weight = slot.node in weights or MIRRORS.has(value)
            return (words, MIRRORS.of(value, self._backend)) if is_weight else words

        results, (uploaded, downloaded) = self.program.run([operand(*each) for each in self.inputs.items()])
        usage.add(Usage(pieces=1, dispatches=self.program.dispatches(), uploaded=uploaded, downloaded=downloaded))
        for slot, (spec, order, index) in self.outputs.items():
            result = results[index]
            values[slot] = Kept(result, spec) if isinstance(result, _native.Kept) else tensor_of(result, spec, order)
