"""Builds some of a graph's nodes in the engine."""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Mapping
from typing import Any

import torch
from torch.fx import Node
from torch.fx.node import map_arg

from .rules import VIEWS, Refusal, arguments, rule_for
from .specs import UNKNOWN, leaves, stand_in
from .value import KINDS, Graph, Spec, Value, inverse

# The most elements of a constant that is worked out beforehand, unless its operands have as many.
_MOST_FOLDED = 1 << 22
_MOST_SIZES = 64
_FILLS = ("aten::full", "aten::empty", "aten::empty_permuted", "aten::empty_strided")


def first_line(error: Exception) -> str:
    return str(error).partition("\n")[0].lstrip(": ")


def name_of(node: Node) -> str:
    schema = getattr(node.target, "_schema", None)
    return str(schema.name if schema else getattr(node.target, "__name__", node.target))


def read_on_host(module: torch.fx.GraphModule) -> set[Node]:
    """The small arguments from which deformable attention's sizes follow. The engine must know those beforehand."""
    found: set[Node] = set()
    for node in module.graph.nodes:
        given: Any = node.args
        is_backward = name_of(node) == "anywarp::backward" and given[0] == "ms_deform_attn"
        due = [given[2 * is_backward][1]] if is_backward or name_of(node) == "anywarp::ms_deform_attn" else []
        while due:
            source = due.pop()
            count = getattr(source.meta.get("val"), "numel", int)()
            if source not in found and getattr(getattr(count, "node", None), "hint", count) in range(1, _MOST_SIZES):
                found.add(source)
                due += source.all_input_nodes
    return {node for node in found if node.op == "placeholder"}


def is_ordered(node: Node) -> bool:
    """Whether it draws random numbers, or may do anything else that must keep its turn."""
    tags = getattr(node.target, "tags", None)
    if tags is None:
        return isinstance(node.target, torch._ops.HigherOrderOperator)
    return torch.Tag.nondeterministic_seeded in tags and "attention" not in name_of(node) or not node.users


class Facts:
    """What is known of a graph's nodes for one set of arguments."""

    def __init__(self, module: torch.fx.GraphModule, specs: dict[Node, Any], fixed: Mapping[Node, Any]) -> None:
        """The arguments that are `fixed` count as constants."""
        self.module, self.specs, self._fixed = module, specs, fixed
        # The node whose memory each shares, and those that follow from no argument.
        self.roots: dict[Node, Node] = {}
        self.constants = set(fixed)
        self._values: dict[Node, Any] = {}
        for node, spec in specs.items():
            is_view = spec is not UNKNOWN and self._is_view(node)
            self.roots[node] = self.roots[node.all_input_nodes[0]] if is_view else node
            if self.roots[node] in self.constants or (not is_view and self._is_constant(node)):
                self.constants.add(node)

    def _is_view(self, node: Node) -> bool:
        if any(self.specs[each] is UNKNOWN for each in node.all_input_nodes):
            return False
        if node.target is operator.getitem:
            return self.roots[node.all_input_nodes[0]] is not node.args[0]
        return name_of(node) in VIEWS and rule_for(node.target) is not None

    def _is_constant(self, node: Node) -> bool:
        if self.specs[node] is UNKNOWN or node.op in ("placeholder", "output") or is_ordered(node):
            return False
        operands = self.operands(node)
        if not all(each in self.constants for each in operands) or not name_of(node).startswith(("aten", "getitem")):
            return node.op == "get_attr"
        return name_of(node) in _FILLS or self.size(node) <= max(_MOST_FOLDED, sum(map(self.size, operands)))

    def size(self, node: Node) -> int:
        return sum(each.shape.numel() for each in leaves(self.specs[node]) if isinstance(each, Spec))

    def is_known(self, node: Node) -> bool:
        """Whether its spec says all: it is a size or the like, or an empty tensor."""
        spec = self.specs[node]
        return not spec.shape.numel() if isinstance(spec, Spec) else type(spec) in (int, float, bool)

    def known(self, node: Node) -> Any:
        return stand_in(self.specs[node])

    def operands(self, node: Node) -> list[Node]:
        return [each for each in node.all_input_nodes if not self.is_known(each)]

    def constant(self, node: Node) -> Any:
        """Its value. A long chain of them has been taken in order, so this does not recurse far."""
        if self.is_known(node):
            return self.known(node)
        if node not in self._values:
            self._values[node] = self._fixed[node] if node in self._fixed else compute(self.module, node, self.constant)
        return self._values[node]

    def forget_constants(self) -> None:
        self._values.clear()


def compute(module: torch.fx.GraphModule, node: Node, value: Callable[[Node], Any]) -> Any:
    """In PyTorch."""
    if isinstance(node.target, str):
        return operator.attrgetter(node.target)(module)
    given, named = map_arg((node.args, node.kwargs), value)
    return node.target(*given, **named)


class Lowering:
    """Whatever the nodes read from outside becomes an input."""

    def __init__(self, facts: Facts, kept: Collection[Node]) -> None:
        self.graph, self._facts, self._kept = Graph(), facts, kept
        # Each with the order in which it takes the axes.
        self.inputs: dict[Node, list[int]] = {}
        self._values: dict[Node, Any] = {}

    def value(self, node: Node) -> Any:
        facts = self._facts
        if node in self._values:
            pass
        elif facts.is_known(node):
            spec = facts.specs[node]
            self._values[node] = self.graph.full(spec.shape, 0) if isinstance(spec, Spec) else spec
        elif facts.roots[node] is not node or (node in facts.constants and name_of(node) in _FILLS):
            self.add(node)
        elif node in facts.constants:
            self._values[node] = self.graph.constant(facts.constant(node))
        else:
            spec = facts.specs[node]
            self.inputs[node] = order = list(range(len(spec.shape))) if node in self._kept else spec.order()
            stored = self.graph.input([spec.shape[axis] for axis in order], spec.dtype)
            self._values[node] = stored.permute(*inverse(order))
        return self._values[node]

    def add(self, node: Node) -> None:
        given, named = map_arg((node.args, node.kwargs), self.value)
        if node.target is operator.getitem:
            self._values[node] = self._conformed(operator.getitem(*given), self._facts.specs[node])
            return
        build, spec = rule_for(node.target), self._facts.specs[node]
        assert build is not None
        self.graph.result = spec
        made = build(self.graph, *arguments(node.target, given, dict(named)))
        # One of several results is conformed only if it is used: a conversion's check would keep it in the graph.
        self._values[node] = made if isinstance(spec, list) else self._conformed(made, spec)

    def _conformed(self, value: Value | None, spec: Spec | None) -> Value | None:
        if spec is None or value is None or not spec.shape.numel():
            return spec and self.graph.full(spec.shape, 0)
        return (value if value.shape == spec.shape else value.reshape(*spec.shape)).to(KINDS[spec.dtype])

    def refusal(self, node: Node) -> str | None:
        """Adds a node if it can, and otherwise says why not."""
        specs = self._facts.specs
        results = leaves(specs[node])
        read = [leaf for each in self._facts.operands(node) for leaf in leaves(specs[each])]
        if rule_for(node.target) is None:
            return "it draws random numbers" if is_ordered(node) and node.users else "anywarp does not have it"
        if any(each is UNKNOWN for each in [*results, *read]):
            return "its sizes depend on the data"
        tensors = [each for each in [*results, *read] if isinstance(each, Spec)]
        for spec in tensors:
            if spec.dtype not in KINDS or (spec.dtype is torch.uint8 and spec in results):
                return f"anywarp does not compute in {spec.dtype}"
            if spec.device.type == "meta":
                return "it has no values"
        try:
            self.add(node)
        except (Refusal, NotImplementedError, ValueError, OverflowError) as error:
            return first_line(error)
        except (ArithmeticError, LookupError, RuntimeError, TypeError, AttributeError) as error:
            return f"anywarp cannot build it with these arguments: {first_line(error)}"
        return None
