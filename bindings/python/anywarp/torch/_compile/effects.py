"""What a forward pass does besides giving new tensors. Autograd's nodes can do none of it, so it is done around them.

A *place* is an index into a call's arguments, followed by its results, and then by the hidden tensors that results are views of.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from torch.fx import Graph, Node


class Effects(NamedTuple):
    # The arguments that it writes into, without a gradient and with one.
    written: frozenset[int]
    overwritten: tuple[int, ...]
    results: range
    # The places that get a node, in the order of AOTAutograd's tangents.
    outputs: tuple[int, ...]
    # The base of each result that is a view.
    bases: dict[int, int]
    # For each output and view, the others that it may have been computed from. Those come first.
    sources: dict[int, tuple[int, ...]]
    # For each tangent of the backward pass, the arguments whose gradients it reaches.
    reached: tuple[frozenset[int], ...]
    is_random: bool

    @staticmethod
    def of(
        facts: Any, graph: Graph, argument_count: int, reached: tuple[frozenset[int], ...], is_random: bool
    ) -> Effects | None:
        """From AOTAutograd's findings and its forward graph. None if it does more, such as reshaping an argument."""
        changed = {at: each for at, each in enumerate(facts.input_info) if each.mutates_data or each.mutates_metadata}
        overwritten = tuple(at for at, each in changed.items() if each.requires_grad)
        is_unseen = any(
            changed[at].mutations_hidden_from_autograd or changed[at].mutations_under_no_grad_or_inference_mode
            for at in overwritten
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
        sources = _sources(graph, {at: nodes.get(at) for at in (*outputs, *bases)}, bases)
        return Effects(
            frozenset(changed) - set(overwritten), overwritten, results, outputs, bases, sources, reached, is_random
        )

    def needs(self, outputs: Sequence[int], arguments: Sequence[int]) -> dict[int, frozenset[int]]:
        """Of the outputs and the arguments that have a gradient: those arguments that each output, or view, is a function of."""
        every = frozenset(arguments)
        reached = self.reached if len(self.reached) == len(outputs) else [every] * len(outputs)
        needs = {at: own & every or every for at, own in zip(outputs, reached)}
        return needs | {at: needs.get(base, every & {base}) for at, base in self.bases.items()}

    def placed(self, arguments: Sequence[Any], results: Sequence[Any]) -> dict[int, Any]:
        places = dict(enumerate([*arguments, *results]))
        return places | {base: places[at]._base for at, base in self.bases.items() if base not in places}

    def layouts(self, places: dict[int, Any]) -> dict[int, Any]:
        """How each view lies in its base."""

        def layout(view: Any, base: Any) -> Any:
            if view is base:
                return None
            offset = view.storage_offset() - base.storage_offset()
            return view.shape, view.stride(), offset, view.dtype, view.requires_grad

        return {at: layout(places[at], places[base]) for at, base in self.bases.items()}

    def apply(
        self, arguments: Sequence[Any], output: Callable[[int, dict[int, Any]], Any], layouts: dict[int, Any]
    ) -> list[Any]:
        """Gives the results, on the caller's tensors. `output` gives one of the outputs, and sees the places so far."""
        places = dict(enumerate(arguments))
        for at in self.sources:
            if at in self.bases:
                places[at] = _viewed(places[self.bases[at]], layouts[at])
            elif at in self.overwritten:
                places[at].copy_(output(at, places))
            else:
                places[at] = output(at, places)
        return [places[at] for at in self.results]


def reached_by_tangents(backward: Graph) -> tuple[frozenset[int], ...]:
    tangents = [node for node in backward.find_nodes(op="placeholder") if str(node.target).startswith("tangents")]
    read: dict[Any, set[Node]] = {}
    for node in backward.nodes:
        inputs = [] if str(node.target).startswith("aten.sym_") else node.all_input_nodes
        read[node] = ({node} if node in tangents else set()).union(*(read[each] for each in inputs))
    gradients: Any = backward.output_node().args[0]
    return tuple(
        frozenset(at for at, each in enumerate(gradients) if tangent in read.get(each, ())) for tangent in tangents
    )


def _memory(node: Any) -> Any:
    """The node that a chain of views starts from."""
    while getattr(getattr(node, "target", None), "is_view", False) or "_unsafe_view" in getattr(node, "name", ""):
        node = node.args[0]
    return node


def _sources(graph: Graph, nodes: dict[int, Any], bases: dict[int, int]) -> dict[int, tuple[int, ...]]:
    holding: dict[Node | None, list[int]] = {}
    for at in nodes:
        memory = _memory(nodes.get(bases.get(at, at)))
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
