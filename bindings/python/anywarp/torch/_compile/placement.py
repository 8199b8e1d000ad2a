"""Which nodes run in the engine, and in which piece."""

from __future__ import annotations

import operator
from collections.abc import Collection, Mapping
from typing import Any

from torch.fx import Node
from torch.fx.node import map_arg

from .arithmetic import HEAVY, operations
from .lower import Facts, Lowering, is_ordered, name_of
from .specs import UNKNOWN, leaves
from .value import KINDS, Spec

_TOO_SMALL = "it is not worth a transfer"


class Placement:
    """Views, constants and sizes have no place: each side works out those that it needs."""

    def __init__(self, facts: Facts, kept: Collection[Node], banned: Mapping[Node, str]) -> None:
        """The arguments that are `kept` are on the device already."""
        self._facts = facts
        self.nodes = [
            node
            for node, root in facts.roots.items()
            if root is node and node.op not in ("placeholder", "output")
            if node not in facts.constants and not facts.is_known(node)
        ]
        # Why each of the others stays in PyTorch.
        self.reasons: dict[Node, str] = {}
        self.engine: set[Node] = set()
        trial = Lowering(facts, kept)
        for node in self.nodes:
            if node.target is operator.getitem:
                reason = None if node.args[0] in self.engine else ""
            else:
                reason = banned.get(node) or (_TOO_SMALL if self._is_bookkeeping(node, kept) else trial.refusal(node))
            if reason is not None:
                self.reasons[node] = reason
                continue
            self.engine.add(node)
            if node.target is operator.getitem:
                trial.add(node)
        self._leave_islands(kept)

    def sources(self, node: Node) -> list[Node]:
        roots = (self._facts.roots[each] for each in self._facts.operands(node))
        return [each for each in roots if each not in self._facts.constants]

    def _is_bookkeeping(self, node: Node, kept: Collection[Node]) -> bool:
        """Integers that the host has stay there, with all their 64 bits."""
        results = leaves(self._facts.specs[node])
        is_whole = all(isinstance(each, Spec) and KINDS.get(each.dtype) == "I64" for each in results)
        return is_whole and not any(each in self.engine or each in kept for each in self.sources(node))

    def _described(self, node: Node) -> tuple[Any, Any]:
        return map_arg(node.args, self._facts.specs.__getitem__), self._facts.specs[node]

    def operations(self, node: Node) -> int:
        is_known = all(self._facts.specs[each] is not UNKNOWN for each in [node, *node.all_input_nodes])
        return operations(node.target, *self._described(node)) if is_known else 0

    def _leave_islands(self, kept: Collection[Node]) -> None:
        """Connected nodes go to the engine only if one of them is heavy, or reads what is on the device anyway."""
        neighbours: dict[Node, list[Node]] = {node: [] for node in self.engine}
        for node in self.engine:
            for source in filter(self.engine.__contains__, self.sources(node)):
                neighbours[node].append(source)
                neighbours[source].append(node)
        due = [
            node
            for node in self.engine
            if HEAVY.search(name_of(node)) or any(each in kept for each in self.sources(node))
        ]
        worthwhile = set(due)
        while due:
            found = set(neighbours[due.pop()]) - worthwhile
            worthwhile |= found
            due += found
        self.reasons.update(dict.fromkeys(self.engine - worthwhile, _TOO_SMALL))
        self.engine = worthwhile

    def stages(self) -> list[list[Node]]:
        """PyTorch's are the even ones. Each node runs as early as it can, which makes the pieces few."""
        stage: dict[Node, int] = {}
        stages: list[list[Node]] = []
        last_ordered = 0
        for node in self.nodes:
            earliest = max((stage.get(each, 0) for each in self.sources(node)), default=0)
            if node not in self.engine and is_ordered(node):
                earliest = last_ordered = max(earliest + earliest % 2, last_ordered)
            stage[node] = earliest + (earliest % 2 != (node in self.engine))
            stages += [[] for _ in range(stage[node] + 1 - len(stages))]
            stages[stage[node]].append(node)
        return stages
