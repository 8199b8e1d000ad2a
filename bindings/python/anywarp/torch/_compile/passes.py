"""A forward or a backward pass as AOTAutograd calls it, and as its cache stores it."""

from __future__ import annotations

import operator
from typing import Any

import torch
from torch._functorch._aot_autograd.autograd_cache import BypassAOTAutogradCache
from torch._inductor.output_code import OutputCode
from torch.fx import Graph, GraphModule
from torch.fx.node import map_aggregate, map_arg

from .arithmetic import HEAVY
from .effects import Effects
from .executable import Executable
from .lower import name_of
from .piece import Settings
from .pruning import check_unread, pruned, take_lacking
from .specs import UNKNOWN, describe
from .tangents import tangent_nodes
from .transfer import Kept, is_token, kept_for, token_for


class Pass(OutputCode):
    def __init__(self, module: GraphModule, settings: Settings, returned: int, weights: list[int]) -> None:
        self._module, self._options = module, (settings, returned, weights)
        # It takes its arguments as one list.
        self._boxed_call = True
        self._is_backward = bool(tangent_nodes(module.graph))
        # By the tangents that are missing.
        self._executables: dict[tuple[bool, ...], Executable] = {(): Executable(module, *self._options)}
        # Only for a forward pass that can be repeated in eager mode.
        self.effects: Effects | None = None

    def __call__(self, given: Any) -> list[Any]:
        arguments = [kept_for(each) if is_token(each) else each for each in given]
        given.clear()
        # A checkpoint may run a forward pass first.
        missing, modified = take_lacking() if self._is_backward else ((), ())
        if missing not in self._executables:
            self._executables[missing] = Executable(pruned(self._module, missing), *self._options)
        if modified:
            check_unread(self._executables[missing].module, arguments, modified)
        return [token_for(each) if isinstance(each, Kept) else each for each in self._executables[missing](arguments)]

    def is_light(self) -> bool:
        return not any(HEAVY.search(name_of(node)) for node in self._module.graph.nodes)

    def prepare_for_serialization(self) -> None:
        pass

    def post_compile(self, *_: Any, **__: Any) -> None:
        LOADED.append(self)

    def set_triton_bundle(self, triton_bundle: Any) -> None:
        pass

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (_listed(self._module), self._options, self.effects)

    def __copy__(self) -> Pass:
        return self


# Those of the graph that is being compiled, whether they were made or found in the cache.
LOADED: list[Pass] = []


class _Link:
    """A node's place in its graph."""

    def __init__(self, place: int) -> None:
        self.place = place


def _listed(module: GraphModule) -> list[tuple[Any, ...]]:
    """PyTorch's own pickle of a graph would lose the sizes."""
    rows = []
    links: dict[Any, Any] = {node: _Link(place) for place, node in enumerate(module.graph.nodes)}
    for node in links:
        target, spec = node.target, describe(node.meta.get("val", UNKNOWN))
        if node.op == "get_attr":
            target = operator.attrgetter(target)(module)
        if isinstance(target, (GraphModule, torch._ops.HigherOrderOperator)):
            raise BypassAOTAutogradCache("anywarp does not store a graph that holds others")
        is_operator = isinstance(target, torch._ops.OpOverload)
        arguments = map_arg((node.args, node.kwargs), links.__getitem__)
        rows.append(
            (node.op, str(target) if is_operator else target, arguments, {} if spec is UNKNOWN else {"val": spec})
        )
    return rows


def _restored(rows: list[tuple[Any, ...]], options: tuple[Any, ...], effects: Effects | None) -> Pass:
    graph, nodes = Graph(), []
    constants: dict[str, Any] = {}
    for op, target, arguments, meta in rows:
        if op == "get_attr":
            name = f"constant{len(constants)}"
            constants[name], target = target, name
        elif op == "call_function" and isinstance(target, str):
            target = operator.attrgetter(target)(torch.ops)
        given, named = map_aggregate(arguments, lambda each: nodes[each.place] if isinstance(each, _Link) else each)
        nodes.append(graph.create_node(op, target, given, dict(named)))
        nodes[-1].meta = meta
    restored = Pass(GraphModule(constants, graph), *options)
    restored.effects = effects
    return restored
