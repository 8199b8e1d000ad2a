"""What a forward pass does besides giving new tensors. Autograd's nodes can do none of it, so it is done around them.

A *place* is an index into a call's arguments, followed by its results, and then by the hidden tensors that results are views of.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from torch.fx import Graph, Node

from .tangents import Tangent


class Effects(NamedTuple):
    # The arguments that it writes into, without a gradient and with one.
    written: frozenset[int]
    overwritten: tuple[int, ...]
    results: range
    # The places that get a node, in the order of AOTAutograd's tangents.
    outputs: tuple[int, ...]
    # The base of each result that is a view.
    bases: dict[int, int]
    # What each was taken from: another result that is a view, or else its base.
    parents: dict[int, int]
    # For each output and view, the others that it may have been computed from. Those come first.
    sources: dict[int, tuple[int, ...]]
    # For each output, the arguments that it was computed from, with or without a gradient.
    read: dict[int, frozenset[int]]
    tangents: tuple[Tangent, ...]
    is_random: bool

    @staticmethod
    def of(
        facts: Any, graph: Graph, argument_count: int, tangents: tuple[Tangent, ...], is_random: bool
    ) -> Effects | None:
        """From AOTAutograd's findings and its forward graph. None if it does more, such as reshaping an argument."""
        changed = {at: each for at, each in enumerate(facts.input_info) if each.mutates_data or each.mutates_metadata}
        overwritten = tuple(at for at, each in changed.items() if each.requires_grad)
        is_unseen = any(
            changed[at].mutations_hidden_from_autograd or changed[at].mutations_under_no_grad_or_inference_mode
            for at in overwritten
            if not changed[at].is_leaf
        )
        is_reshaped = any(each.mutates_metadata for each in changed.values())
        if (
            is_unseen
            or is_reshaped
            or len(facts.input_info) != argument_count
            or facts.grad_enabled_mutation is not None
        ):
            return None
        results = range(argument_count, argument_count + len(facts.output_info))
        hidden = range(results.stop, results.stop + facts.num_intermediate_bases)
        starts = {
            "is_input": 0,
            "alias_of_input": 0,
            "alias_of_intermediate_base_is_user_output": results.start,
            "alias_of_intermediate": hidden.start,
            "alias_of_intermediate_save_as_output": hidden.start,
        }
        kinds = [(at, each.output_type.name, each.base_idx) for at, each in zip(results, facts.output_info)]
        bases = {at: starts[kind] + number for at, kind, number in kinds if kind in starts}
        outputs = (*overwritten, *(at for at in results if at not in bases), *hidden)
        given: Any = graph.output_node().args[0]
        nodes = dict(zip([*facts.mutated_inp_runtime_indices, *results, *hidden], given[len(facts.tokens) :]))
        order = {node: number for number, node in enumerate(graph.nodes)}
        views = sorted(bases, key=lambda at: order.get(nodes[at], 0))
        by_node = {nodes[at]: at for at in views if kinds[at - results.start][1] != "is_input"}
        parents = {
            at: next((by_node[each] for each in _chain(nodes[at])[1:] if each in by_node), bases[at]) for at in views
        }
        sources = _sources(graph, {at: nodes.get(at) for at in (*outputs, *views)}, bases)
        read = _read(graph, {at: nodes.get(at) for at in outputs}, len(facts.tokens))
        written = frozenset(changed) - set(overwritten)
        return Effects(written, overwritten, results, outputs, bases, parents, sources, read, tangents, is_random)

    def needs(self, outputs: Sequence[int], arguments: Sequence[int]) -> dict[int, frozenset[int]]:
        """Of the outputs and the arguments that have a gradient: those arguments that each output, or view, is a function of."""
        every = frozenset(arguments)
        reached = (
            [each.reached for each in self.tangents] if len(self.tangents) == len(outputs) else [every] * len(outputs)
        )
        needs = {at: own & every or every for at, own in zip(outputs, reached)}
        return needs | {at: needs.get(base, every & {base}) for at, base in self.bases.items()}

    def feeds(self, outputs: Sequence[int], source: int, result: int) -> bool:
        """Whether a gradient may flow from a result to its source. Only the `outputs` have a gradient."""
        source = self.bases.get(source, source)
        if len(self.tangents) != len(outputs) or source not in outputs:
            return True
        return outputs.index(result) in self.tangents[outputs.index(source)].joining

    def placed(self, arguments: Sequence[Any], results: Sequence[Any]) -> dict[int, Any]:
        places = dict(enumerate([*arguments, *results]))
        return places | {base: places[at]._base for at, base in self.bases.items() if base not in places}

    def layouts(self, places: dict[int, Any]) -> dict[int, Any]:
        """How each view lies in its parent."""

        def layout(view: Any, base: Any) -> Any:
            if view is base:
                return None
            offset = view.storage_offset() - base.storage_offset()
            return view.shape, view.stride(), offset, view.dtype, view.requires_grad

        return {at: layout(places[at], places[parent]) for at, parent in self.parents.items()}

    def apply(
        self, arguments: Sequence[Any], output: Callable[[int, dict[int, Any]], Any], layouts: dict[int, Any]
    ) -> list[Any]:
        """Gives the results, on the caller's tensors. `output` gives one of the outputs, and sees the places so far."""
        places = dict(enumerate(arguments))
        for at in self.sources:
            if at in self.bases:
                places[at] = _viewed(places[self.parents[at]], layouts[at])
            elif at in self.overwritten and places[at].is_leaf and places[at].requires_grad:
                # A write into a weight has no gradient.
                places[at].data.copy_(output(at, places).detach())
            elif at in self.overwritten:
                places[at].copy_(output(at, places))
            else:
                places[at] = output(at, places)
        return [places[at] for at in self.results]


def _read(graph: Graph, nodes: dict[int, Any], tokens: int) -> dict[int, frozenset[int]]:
    """As bits on the way, since a large graph's nodes each follow from hundreds of arguments."""
    arguments = graph.find_nodes(op="placeholder")[tokens:]
    bits = {node: 1 << at for at, node in enumerate(arguments)}
    for node in graph.nodes:
        bits.setdefault(node, functools.reduce(operator.or_, (bits[each] for each in node.all_input_nodes), 0))
    return {
        place: frozenset(at for at in range(len(arguments)) if bits.get(node, 0) >> at & 1)
        for place, node in nodes.items()
    }


def _chain(node: Any) -> list[Any]:
    """The node, and those that it is a view of, back to the one that has the memory."""
    chain = [node]
    while getattr(getattr(node, "target", None), "is_view", False) or "_unsafe_view" in getattr(node, "name", ""):
        chain.append(node := node.args[0])
    return chain


def _sources(graph: Graph, nodes: dict[int, Any], bases: dict[int, int]) -> dict[int, tuple[int, ...]]:
    holding: dict[Node | None, list[int]] = {}
    for at in nodes:
        memory = _chain(nodes.get(bases.get(at, at)))[-1]
        holding.setdefault(memory if isinstance(memory, Node) else None, []).append(at)
    # Numbers, and views of arguments, may be there from the start.
    first = tuple(holding.get(None, []))
    sources: dict[int, tuple[int, ...]] = dict.fromkeys(first, ())
    reached: dict[Node, set[int]] = {}
    for node in graph.nodes:
        before = {at for at in first if at in bases}.union(*(reached[each] for each in node.all_input_nodes))
        reached[node] = before.union(holding.get(node, []))
        sources.update(dict.fromkeys(holding.get(node, []), tuple(sorted(before))))
    return sources


def _viewed(base: Any, layout: Any) -> Any:
    if layout is None:
        return base
    shape, strides, offset, dtype, is_tracked = layout
    if dtype != base.dtype:
        raise NotImplementedError("a compiled graph cannot give a tensor's memory as another type; give a copy")
    return (base if is_tracked else base.detach()).as_strided(shape, strides, base.storage_offset() + offset)
