"""What a backward pass's graph says about its tangents, which are the gradients of the forward pass's outputs."""

from __future__ import annotations

from typing import Any, NamedTuple

from torch import Tensor
from torch.fx import Graph, Node


class Tangent(NamedTuple):
    # The arguments whose gradients it reaches.
    reached: frozenset[int]
    # The tangents that go through a step with it which reads a saved value. It is among them, unless it reads none.
    sharing: frozenset[int]
    # Those that go through every such step, as do those of the outputs that were computed from its own.
    joining: frozenset[int]


def tangent_nodes(graph: Graph) -> list[Node]:
    return [node for node in graph.find_nodes(op="placeholder") if str(node.target).startswith("tangents")]


def operands(node: Node) -> list[Node]:
    """Those of which it reads more than the sizes."""
    return [] if str(node.target).startswith(("aten.sym_", "aten.full_like")) else node.all_input_nodes


def tangents_of(backward: Graph) -> tuple[Tangent, ...]:
    numbers = {node: number for number, node in enumerate(tangent_nodes(backward))}
    sharing: list[set[int]] = [set() for _ in numbers]
    joining = [set(numbers.values()) for _ in numbers]
    read: dict[Any, set[int]] = {}
    saved: set[Node] = set()
    for node in backward.nodes:
        read[node] = ({numbers[node]} if node in numbers else set()).union(*(read[each] for each in operands(node)))
        is_given = node.op == "placeholder" and isinstance(node.meta.get("val"), Tensor)
        reads_saved = node.op != "output" and not saved.isdisjoint(operands(node))
        if not read[node] and (is_given or reads_saved):
            saved.add(node)
        for number in read[node] if reads_saved else ():
            sharing[number] |= read[node]
            joining[number] &= read[node]
    gradients: Any = backward.output_node().args[0]

    def reached(number: int) -> frozenset[int]:
        """A gradient that reads no tangent, as that of a rounded number, is still a gradient."""
        return frozenset(at for at, each in enumerate(gradients) if each and (number in read[each] or not read[each]))

    return tuple(Tangent(reached(at), frozenset(sharing[at]), frozenset(joining[at])) for at in numbers.values())
