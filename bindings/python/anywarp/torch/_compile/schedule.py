"""A graph at one set of sizes, as steps in PyTorch and pieces in the engine."""

from __future__ import annotations

import functools
import logging
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

from torch.fx import Node

from .lower import Facts, compute, first_line, name_of
from .piece import Piece, Settings, Slot
from .placement import Placement
from .transfer import Kept
from .usage import Usage


@functools.cache
def _warn_once(reason: str) -> None:
    logging.getLogger("anywarp").warning("anywarp: leaving a part of a model to PyTorch: %s", reason)


class _Declined(Exception):
    def __init__(self, nodes: Sequence[Node], reason: str) -> None:
        self.nodes, self.reason = nodes, reason


class Schedule:
    def __init__(self, facts: Facts, kept: Sequence[bool], returned: int, settings: Settings) -> None:
        """Some arguments are `kept` on the device. Outputs after those `returned` may stay there."""
        nodes = list(facts.specs)
        self._facts, self._returned, self._settings = facts, returned, settings
        self._arguments = [Slot(node, stays) for node, stays in zip(nodes, kept)]
        self._results: Any = nodes[-1].args[0]
        self._banned: dict[Node, str] = {}
        if any(getattr(getattr(node.target, "_schema", None), "is_mutable", False) for node in nodes):
            self._banned = dict.fromkeys(nodes, "its graph writes into a tensor")
        self._arrange()

    def leave_to_torch(self, reason: str) -> None:
        _warn_once(reason)
        self._banned = dict.fromkeys(self._facts.specs, reason)
        self._arrange()

    def _arrange(self) -> None:
        while True:
            try:
                return self._try(
                    Placement(self._facts, {node for node, stays in self._arguments if stays}, self._banned)
                )
            except _Declined as declined:
                _warn_once(declined.reason)
                self._banned.update(dict.fromkeys(declined.nodes, declined.reason))
            finally:
                self._facts.forget_constants()

    def _try(self, placement: Placement) -> None:
        roots, stages = self._facts.roots, placement.stages()
        stage = {node: index for index, nodes in enumerate(stages) for node in nodes}
        kept = placement.engine | {node for node, stays in self._arguments if stays}
        # What is saved for the backward pass stays on the device.
        self._outputs = [
            Slot(each, at >= self._returned and roots[each] in placement.engine and self._facts.size(each) > 0)
            if isinstance(each, Node)
            else each
            for at, each in enumerate(self._results)
        ]
        wanted = [
            slot if slot.stays else Slot(roots[slot.node], False)
            for slot in self._outputs
            if type(slot) is Slot and not self._facts.is_known(slot.node)
        ]
        for node in placement.nodes:
            sources = [each for each in placement.sources(node) if stage.get(each) != stage[node]]
            wanted += [Slot(each, node in placement.engine) for each in sources]
        by_stage: dict[int | None, list[Slot]] = {}
        for slot in dict.fromkeys(wanted):
            by_stage.setdefault(stage.get(roots[slot.node]), []).append(slot)

        self.steps: list[Node | Piece] = []
        on_host = {node for node, stays in self._arguments if not stays}

        def bring(node: Node) -> None:
            """Adds the step that gives it on the host, after those of its operands."""
            due = [node]
            while due:
                is_ready = due[-1] in kept or self._facts.is_known(due[-1])
                missing = [] if is_ready else [each for each in due[-1].all_input_nodes if each not in on_host]
                if not missing and due[-1] not in on_host:
                    self.steps.append(due[-1])
                    on_host.add(due[-1])
                due = due + missing if missing else due[:-1]

        for index, nodes in enumerate(stages):
            if index % 2 == 0:
                for node in nodes:
                    bring(node)
            elif index in by_stage:
                try:
                    self.steps.append(Piece(self._facts, nodes, by_stage[index], kept, self._settings))
                except RuntimeError as error:
                    raise _Declined(nodes, first_line(error)) from error
                on_host.update(node for node, stays in by_stage[index] if not stays)
        for slot in self._outputs:
            if type(slot) is Slot and not slot.stays:
                bring(slot.node)
        self.elements = sum(map(self._facts.size, placement.engine))
        self._last_uses = self._find_last_uses()
        left: Counter[tuple[str, str]] = Counter()
        for node, reason in placement.reasons.items():
            if reason and hasattr(node.target, "_schema"):
                left[name_of(node), reason] += placement.operations(node)
        self._arithmetic = Usage(sum(map(placement.operations, placement.engine)), left)

    def _find_last_uses(self) -> list[list[Slot]]:
        """For each step, the values that no later one reads."""
        read = {each for each in self._outputs if type(each) is Slot} | set(self._arguments)
        uses = []
        for step in reversed(self.steps):
            slots = step.inputs if isinstance(step, Piece) else [Slot(each, False) for each in step.all_input_nodes]
            uses.append([slot for slot in slots if slot not in read])
            read.update(slots)
        return uses[::-1]

    def run(self, arguments: Sequence[Any], weights: Collection[Node], usage: Usage) -> list[Any]:
        values: dict[Slot, Any] = dict(zip(self._arguments, arguments))
        for step, last_uses in zip(self.steps, self._last_uses):
            if isinstance(step, Piece):
                step.run(values, weights, usage)
            else:
                values[Slot(step, False)] = self._on_host(step, values, usage)
            for slot in last_uses:
                values.pop(slot, None)
        usage.add(self._arithmetic)
        return [values[each] if type(each) is Slot else each for each in self._outputs]

    def _on_host(self, node: Node, values: dict[Slot, Any], usage: Usage) -> Any:
        if self._facts.is_known(node):
            return self._facts.known(node)
        if node.op != "placeholder":
            return compute(self._facts.module, node, lambda each: values[Slot(each, False)])
        kept: Kept = values[Slot(node, True)]
        usage.downloaded += 4 * kept.spec.shape.numel()
        return kept.fetch()
