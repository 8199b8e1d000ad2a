"""Gives a compiled graph the parts of eager mode's autograd that PyTorch's compiler lacks.

The compiled function has an autograd graph of its own, which the nodes of `links.py` join to the caller's. A backward pass
usually just goes back through it. It repeats the forward pass in eager mode for what a compiled backward pass cannot do: second derivatives, batches of
gradients, a second pass for other outputs, and the gradient of a result that later results were computed from.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import get_gradient_edge
from torch.fx import GraphModule

from .effects import Effects
from .links import Gate, Gradients, Link, Source, partial_gradients
from .lower import name_of
from .pruning import without_tangents

# A tensor of up to this many elements is copied for a repetition, in case it changes meanwhile.
_SMALL = 1 << 12
_FREED = "Trying to backward through the graph a second time; pass retain_graph=True the first time"


def _is_tracked(value: Any) -> bool:
    return isinstance(value, Tensor) and value.requires_grad


def _copy(tensor: Tensor) -> Tensor:
    return tensor.new_empty_strided(tensor.shape, tensor.stride()).copy_(tensor)


def has_functions(module: GraphModule) -> bool:
    """Whether it holds an `autograd.Function`, whose backward pass PyTorch has traced without gradients."""
    return any(name_of(node) == "autograd_function_apply" for node in module.graph.nodes)


class Differentiable:
    def __init__(self, compiled: Callable[..., Sequence[Any]], module: GraphModule, effects: Effects) -> None:
        self.compiled, self.eager, self.effects = compiled, module.forward, effects
        self.has_functions = has_functions(module)

    def __call__(self, *arguments: Any) -> list[Any]:
        given = [each.clone() if at in self.effects.overwritten else each for at, each in enumerate(arguments)]
        call = _Call(self, given)
        outputs = dict(zip(self.effects.outputs, call.forward(given)))
        needs = self.effects.needs([at for at, each in outputs.items() if _is_tracked(each)], call.tracked)
        groups: dict[frozenset[int], list[int]] = {}
        for at in call.tracked:
            groups.setdefault(frozenset(place for place, own in needs.items() if at in own), []).append(at)
        gates = {
            users: Gate.apply(functools.partial(call.gradients, group), *(given[at] for at in group))
            for users, group in groups.items()
        }
        sources: dict[int, Source] = {}

        def linked(at: int, places: dict[int, Any]) -> Any:
            if at not in needs:
                return outputs[at]
            earlier = [
                each
                for each in self.effects.sources[at]
                if _is_tracked(places[each]) and call.is_new(each) and needs[each] <= needs[at]
            ]
            sources.update({each: Source(places[each]) for each in earlier if each not in sources})
            own = {each: sources[each] for each in earlier}
            anchors, exits = [each.anchor for each in own.values()], [gates[users] for users in gates if at in users]
            ways = functools.partial(call.receive, at), functools.partial(call.to_sources, at, earlier, anchors)
            return Link.apply((outputs[at], *ways, list(own.values())), *anchors, *exits)

        return self.effects.apply(arguments, linked, call.layouts)


@dataclass
class _Pass:
    """What one of the caller's backward passes has brought to a call, and has yet to take from it."""

    # By the output's number, and by the argument's.
    given: dict[int, Tensor] = field(default_factory=dict)
    found: dict[int, Tensor] = field(default_factory=dict)
    # The repetition's arguments that need a gradient, and its places.
    repetition: tuple[list[Any], dict[int, Any]] | None = None


class _Call:
    """One call of the graph, for as long as it may be differentiated."""

    def __init__(self, graph: Differentiable, arguments: Sequence[Any]) -> None:
        self.graph, self.layouts = graph, dict[int, Any]()
        self._strides = {at: arguments[at].stride() for at in graph.effects.overwritten}
        self.tracked = [at for at, each in enumerate(arguments) if _is_tracked(each)]
        self._passes: dict[int, _Pass] = {}
        self._chance = torch.get_rng_state() if graph.effects.is_random else None
        self._autocast = torch.get_autocast_dtype("cpu"), torch.is_autocast_enabled("cpu")

    def is_new(self, place: int) -> bool:
        """Whether it holds another tensor than every earlier place."""
        return self.layouts.get(place, True) is not None

    def _run(self, function: Callable[..., Sequence[Any]], arguments: Sequence[Any]) -> dict[int, Any]:
        given = list(arguments)
        for at, strides in self._strides.items():
            given[at] = given[at].new_empty_strided(given[at].shape, strides).copy_(given[at])
        return self.graph.effects.placed(given, function(*given))

    def forward(self, arguments: Sequence[Any]) -> list[Any]:
        def lasting(at: int, value: Any) -> Any:
            is_loose = isinstance(value, Tensor) and not value.requires_grad
            return (
                value.clone() if is_loose and (at in self.graph.effects.written or value.numel() <= _SMALL) else value
            )

        self._arguments: Any = [lasting(*each) for each in enumerate(arguments)]
        self._versions = [
            each._version if torch.is_tensor(each) and not each.is_inference() else 0 for each in self._arguments
        ]
        inner = [each.detach().requires_grad_() if _is_tracked(each) else each for each in arguments]
        with torch.enable_grad():
            places = self._run(self.graph.compiled, inner)
            outputs, self.layouts = (
                [places[at] for at in self.graph.effects.outputs],
                self.graph.effects.layouts(places),
            )
            self._edges = {at: get_gradient_edge(each) for at, each in enumerate(outputs) if _is_tracked(each)}
        self._leaves: Any = [each for each in inner if _is_tracked(each)]
        # The outputs that no backward pass has freed.
        self._open = set(self._edges)
        return outputs

    def _pass(self) -> _Pass:
        number = torch._C._current_graph_task_id()
        if number not in self._passes:
            self._passes[number] = _Pass()
            torch.autograd.Variable._execution_engine.queue_callback(
                functools.partial(self._passes.__delitem__, number)
            )
        return self._passes[number]

    def _add(self, gradients: Gradients) -> None:
        found = self._pass().found
        for at, each in zip(self.tracked, gradients):
            if each is not None:
                found[at] = found[at] + each if at in found else each

    def receive(self, place: int, given: Tensor) -> None:
        self._pass().given[self.graph.effects.outputs.index(place)] = given

    def gradients(self, arguments: Sequence[int]) -> Gradients:
        """The first gate to ask goes back from all that the links have received."""
        state = self._pass()
        if state.given:
            given, state.given = state.given, {}
            self._add(self._backward(given))
        return [state.found.pop(at, None) for at in arguments]

    def _backward(self, used: dict[int, Tensor]) -> Gradients:
        if not self._open.issuperset(used):
            raise RuntimeError(_FREED)
        is_kept = torch._C._autograd._get_current_graph_task_keep_graph()
        functorch = torch._C._functorch
        is_batched = any(
            functorch.is_legacy_batchedtensor(each) or functorch.is_batchedtensor(each) for each in used.values()
        )
        if torch.is_grad_enabled() or is_batched or self._leaves is None:
            found = self._in_eager_mode(used)
        else:
            with without_tangents([at not in used for at in self._edges]):
                edges = [self._edges[at] for at in used]
                found = torch.autograd.grad(edges, self._leaves, list(used.values()), is_kept, allow_unused=True)
        if not is_kept:
            self._open, self._leaves = self._open - set(used), None
            # Edges would keep the inner graph's saved values, if it has not been run.
            self._edges = dict.fromkeys(self._edges)  # type: ignore[assignment]
            self._arguments = self._arguments if self._open else None
        return found

    def to_sources(self, place: int, sources: Sequence[int], anchors: Sequence[Tensor], given: Tensor) -> Gradients:
        """The gradients of a link's sources. What goes straight to the arguments waits for their gates."""
        if self.graph.effects.outputs.index(place) not in self._open:
            raise RuntimeError(_FREED)
        leaves, places = self._repeated()
        found = partial_gradients(
            [places[place]],
            [given],
            [*(places[at] for at in sources), *leaves],
            [*anchors, *filter(_is_tracked, self._arguments)],
        )
        self._check_versions(found[len(sources) :])
        self._add(found[len(sources) :])
        return found[: len(sources)]

    def _in_eager_mode(self, given: dict[int, Tensor]) -> Gradients:
        leaves, places = self._repeated()
        outputs = [places[self.graph.effects.outputs[at]] for at in given]
        found = torch.autograd.grad(
            outputs, leaves, list(given.values()), True, torch.is_grad_enabled(), allow_unused=True
        )
        self._check_versions(found)
        return found

    def _repeated(self) -> tuple[list[Any], dict[int, Any]]:
        """With the same random numbers, and no second write into any buffer."""
        if torch.is_grad_enabled() and self.graph.has_functions:
            raise NotImplementedError(
                "a compiled graph that holds an autograd.Function has no second derivative\n"
                "  help: call that Function under torch.compiler.disable, or give the launcher --accelerate never"
            )
        state = self._pass()
        if state.repetition:
            return state.repetition
        with (
            torch.enable_grad(),
            torch.random.fork_rng([], self._chance is not None),
            torch.autocast("cpu", *self._autocast),
        ):
            if self._chance is not None:
                torch.set_rng_state(self._chance)
            # Views, so that a gradient does not also flow from one argument back to another that it was computed from.
            arguments = [
                each.view_as(each) if _is_tracked(each) else _copy(each) if at in self.graph.effects.written else each
                for at, each in enumerate(self._arguments)
            ]
            state.repetition = list(filter(_is_tracked, arguments)), self._run(self.graph.eager, arguments)
        return state.repetition

    def _check_versions(self, found: Gradients) -> None:
        gradients = iter(found)
        for each, version in zip(self._arguments, self._versions):
            matters = (
                next(gradients) is not None if _is_tracked(each) else torch.is_tensor(each) and not each.is_inference()
            )
            if matters and each._version != version:
                raise RuntimeError("a tensor that a backward pass needs has been modified by an inplace operation")
