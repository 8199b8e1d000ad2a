"""Leaves out of a backward pass what follows from outputs that got no gradient.

AOTAutograd would take zeros for those. That gives a weight a gradient where eager mode gives none, so that weight decay shrinks it,
and it makes NaN of an infinity in a branch that nothing uses.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.node import map_arg

_thread = threading.local()


@contextlib.contextmanager
def without_tangents(is_missing: Sequence[bool]) -> Iterator[None]:
    """For the next pass that this thread runs."""
    _thread.missing = tuple(is_missing) if any(is_missing) else ()
    try:
        yield
    finally:
        _thread.missing = ()


def take_missing() -> tuple[bool, ...]:
    missing: tuple[bool, ...] = vars(_thread).pop("missing", ())
    return missing


def pruned(module: GraphModule, is_missing: Sequence[bool]) -> GraphModule:
    """A backward pass is linear in its tangents, so what reads only missing ones is missing too."""
    tangents = [node for node in module.graph.find_nodes(op="placeholder") if str(node.target).startswith("tangents")]
    if len(tangents) != len(is_missing):
        return module
    missing = dict(zip(tangents, is_missing))
    graph, copies = Graph(), dict[Node, Node]()

    def zeroed(node: Node) -> Any:
        if not missing.get(node):
            return copies[node]
        zeros = graph.call_function(torch.ops.aten.full_like.default, (copies[node], 0))
        zeros.meta = node.meta
        return zeros

    for node in module.graph.nodes:
        read = [missing[each] for each in node.all_input_nodes if each in missing]
        if node.op == "output":
            graph.output(map_arg(node.args[0], lambda each: None if missing.get(each) else copies[each]))
            break
        if read and not str(node.target).startswith("aten.sym_"):
            missing[node] = all(read)
        copies[node] = graph.node_copy(node, copies.__getitem__ if all(read) else zeroed)
    made = GraphModule(module, graph)
    made.graph.eliminate_dead_code()
    return made
