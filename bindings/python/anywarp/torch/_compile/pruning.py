"""Leaves out of a backward pass what follows from outputs that got no gradient.

AOTAutograd would take zeros for those. That gives a weight a gradient where eager mode gives none, so that weight decay shrinks it,
and it makes NaN of an infinity in a branch that nothing uses.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.node import map_arg

from .tangents import operands, tangent_nodes

MODIFIED = "a tensor that a backward pass needs has been modified by an inplace operation"
_thread = threading.local()


def memory_of(value: Any) -> int:
    return value.untyped_storage()._cdata if torch.is_tensor(value) and value.layout is torch.strided else id(value)


@contextlib.contextmanager
def without(is_missing: Sequence[bool], modified: Collection[int]) -> Iterator[None]:
    """The next backward pass that this thread runs lacks these tangents, and must not read this memory."""
    _thread.lacking = tuple(is_missing) if any(is_missing) else (), modified
    try:
        yield
    finally:
        take_lacking()


def take_lacking() -> tuple[tuple[bool, ...], Collection[int]]:
    lacking: tuple[tuple[bool, ...], Collection[int]] = vars(_thread).pop("lacking", ((), ()))
    return lacking


def check_unread(module: GraphModule, arguments: Sequence[Any], modified: Collection[int]) -> None:
    read = {module.graph.output_node()}
    for node in reversed(module.graph.nodes):
        read.update(operands(node) if node in read else ())
    if any(node in read and memory_of(each) in modified for node, each in zip(module.graph.nodes, arguments)):
        raise RuntimeError(MODIFIED)


def pruned(module: GraphModule, is_missing: Sequence[bool]) -> GraphModule:
    """A backward pass is linear in its tangents, so what reads only missing ones is missing too."""
    tangents = tangent_nodes(module.graph)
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
