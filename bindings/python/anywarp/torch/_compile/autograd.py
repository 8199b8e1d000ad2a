"""Gives a compiled graph the parts of eager mode's autograd that PyTorch's compiler lacks.

The compiled function has an autograd graph of its own, which the nodes of `links.py` join to the caller's. A backward pass
usually just goes back through it. It repeats the forward pass in eager mode for what a compiled backward pass cannot do: second
derivatives, batches of gradients, and the gradient of a result that later results were computed from.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import get_gradient_edge
from torch.fx import GraphModule

from .effects import Effects
from .links import Gate, Gradients, Link, Source, partial_gradients, untraced
from .lower import name_of
from .pruning import memory_of, without
from .saved import Claim, Saved


def _is_tracked(value: Any) -> bool:
    return isinstance(value, Tensor) and value.requires_grad


def _is_retained() -> bool:
    return torch._C._autograd._get_current_graph_task_keep_graph()


def _copy(tensor: Tensor) -> Tensor:
    return tensor.new_empty_strided(tensor.shape, tensor.stride()).copy_(tensor)


def has_functions(module: GraphModule) -> bool:
    """Whether it holds an `autograd.Function`, whose backward pass PyTorch has traced without gradients."""
    return any(name_of(node) == "autograd_function_apply" for node in module.graph.nodes)


class Differentiable:
    def __init__(self, compiled: Callable[..., Sequence[Any]], module: GraphModule, effects: Effects) -> None:
        self.compiled, self.eager, self.effects = compiled, module.forward, effects
        self.has_functions = has_functions(module)

    def _writes_into_an_alias(self, arguments: Sequence[Any]) -> bool:
        """PyTorch does not compile again when arguments that were apart come to share their memory."""
        memory = list(map(memory_of, arguments)) if self.effects.overwritten else []
        return any(memory.count(memory[at]) > 1 for at in self.effects.overwritten)

    def __call__(self, *arguments: Any) -> list[Any]:
        if self._writes_into_an_alias(arguments):
            return list(self.eager(*arguments))
        given = [each.clone() if at in self.effects.overwritten else each for at, each in enumerate(arguments)]
        call = _Call(self, given)
        outputs, claims = call.forward(given)
        needs = self.effects.needs(list(claims), call.tracked)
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
                if getattr(places[each], "grad_fn", None) and call.is_new(each) and needs[each] <= needs[at]
                if self.effects.feeds(list(claims), each, at)
            ]
            sources.update({each: Source(places[each]) for each in earlier if each not in sources})
            own = {each: sources[each] for each in earlier}
            anchors, exits = [each.anchor for each in own.values()], [gates[users] for users in gates if at in users]
            claim = claims[at]
            ways = functools.partial(call.receive, claim), functools.partial(call.to_sources, claim, earlier, anchors)
            return Link.apply((outputs[at], *ways, list(own.values())), *anchors, *exits)

        return self.effects.apply(arguments, linked, call.layouts)


@dataclass
class _Pass:
    """What one of the caller's backward passes has brought to a call, and has yet to take from it."""

    # By the output, and by the argument.
    given: dict[Claim, Tensor] = field(default_factory=dict)
    found: dict[int, Tensor] = field(default_factory=dict)
    # The arguments whose gates have asked. Unless the graph is retained: the outputs that it went back from, all the way or only to their sources.
    asked: set[int] = field(default_factory=set)
    spent: set[int] = field(default_factory=set)
    stopped: set[int] = field(default_factory=set)
    # The repetition's arguments that need a gradient, and its places.
    repetition: tuple[list[Any], dict[int, Any]] | None = None


class _Call:
    """One call of the graph, for as long as it may be differentiated."""

    def __init__(self, graph: Differentiable, arguments: Sequence[Any]) -> None:
        self.graph, self.layouts = graph, dict[int, Any]()
        self._strides = {at: arguments[at].stride() for at in graph.effects.overwritten}
        self.tracked = [at for at, each in enumerate(arguments) if _is_tracked(each)]
        self._passes: dict[int, _Pass] = {}
        # By the output's number, those that a pass may still go back from.
        self._open = weakref.WeakValueDictionary[int, Claim]()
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

    def forward(self, arguments: Sequence[Any]) -> tuple[dict[int, Any], dict[int, Claim]]:
        """The outputs by their places, and the claims of those that have a gradient."""
        effects = self.graph.effects
        saved = Saved(arguments, effects.written)
        inner = [each.detach().requires_grad_() if _is_tracked(each) else each for each in arguments]
        with torch.enable_grad():
            with saved.recording([arguments[at] for at in effects.written]):
                places = self._run(self.graph.compiled, inner)
            outputs, self.layouts = {at: places[at] for at in effects.outputs}, effects.layouts(places)
            saved.edges = {at: get_gradient_edge(each) for at, each in enumerate(outputs.values()) if _is_tracked(each)}
        saved.leaves, self._numbers = [inner[at] for at in self.tracked], list(saved.edges)
        claims = {effects.outputs[number]: Claim(number, saved) for number in saved.edges}
        self._open.update({each.number: each for each in claims.values()})
        return outputs, claims

    def _pass(self) -> _Pass:
        number = torch._C._current_graph_task_id()
        if number not in self._passes:
            self._passes[number] = _Pass()
            torch.autograd.Variable._execution_engine.queue_callback(functools.partial(self._finish, number))
        return self._passes[number]

    @untraced
    def _finish(self, number: int) -> None:
        """Eager mode would have freed what the spent outputs share with others, so those end as well."""
        state, effects = self._passes.pop(number), self.graph.effects
        self._end(state.stopped)
        if len(effects.tangents) != len(self._numbers):
            return
        sources = {each for at in state.spent for each in effects.sources[effects.outputs[at]]}
        for at, tangent in zip(self._numbers, effects.tangents):
            shares = any(self._numbers[each] in state.spent for each in tangent.sharing)
            # A source that reads nothing would keep everything, for as long as the loss lives.
            is_passed = not tangent.sharing and effects.outputs[at] in sources
            if (shares or is_passed) and tangent.reached & state.asked:
                self._end([at])

    def _end(self, numbers: Iterable[int]) -> None:
        for number in numbers:
            if claim := self._open.pop(number, None):
                claim.end()

    def _add(self, gradients: Gradients) -> None:
        found = self._pass().found
        for at, each in zip(self.tracked, gradients):
            if each is not None:
                found[at] = found[at] + each if at in found else each

    def receive(self, claim: Claim, given: Tensor) -> None:
        self._pass().given[claim] = given

    def gradients(self, arguments: Sequence[int]) -> Gradients:
        """The first gate to ask goes back from all that the links have received."""
        state = self._pass()
        state.asked.update(arguments)
        if state.given:
            given, state.given = state.given, {}
            self._add(self._backward(given))
        return [state.found.pop(at, None) for at in arguments]

    def _backward(self, given: dict[Claim, Tensor]) -> Gradients:
        (saved,), used = {each.saved for each in given}, {claim.number: each for claim, each in given.items()}
        functorch = torch._C._functorch
        is_batched = any(
            functorch.is_legacy_batchedtensor(each) or functorch.is_batchedtensor(each) for each in used.values()
        )
        if torch.is_grad_enabled() or is_batched:
            leaves, places = self._repeated(saved, used)
            outputs = [places[self.graph.effects.outputs[at]] for at in used]
            found = torch.autograd.grad(
                outputs, leaves, list(used.values()), True, torch.is_grad_enabled(), allow_unused=True
            )
        else:
            # The claims decide how long the inner graph lasts.
            with without([at not in used for at in saved.edges], saved.modified()):
                edges = [saved.edges[at] for at in used]
                found = torch.autograd.grad(edges, saved.leaves, list(used.values()), True, allow_unused=True)
        if not _is_retained():
            self._pass().spent.update(used)
            self._end(used)
        return found

    def to_sources(self, claim: Claim, sources: Sequence[int], anchors: Sequence[Tensor], given: Tensor) -> Gradients:
        """The gradients of a link's sources. What goes straight to the arguments waits for their gates."""
        leaves, places = self._repeated(claim.saved, [claim.number])
        found = partial_gradients(
            [places[self.graph.effects.outputs[claim.number]]],
            [given],
            [*(places[at] for at in sources), *leaves],
            [*anchors, *(claim.saved.arguments[at] for at in self.tracked)],
        )
        if not _is_retained():
            self._pass().stopped.add(claim.number)
        self._add(found[len(sources) :])
        return found[: len(sources)]

    def _repeated(self, saved: Saved, wanted: Iterable[int]) -> tuple[list[Any], dict[int, Any]]:
        """With the same random numbers, and no second write into any buffer. Only the `wanted` outputs need be right."""
        for number in wanted:
            saved.check_arguments(self.graph.effects.read[self.graph.effects.outputs[number]])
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
            arguments = [self._again(*each) for each in enumerate(saved.arguments)]
            state.repetition = [arguments[at] for at in self.tracked], self._run(self.graph.eager, arguments)
        return state.repetition

    def _again(self, at: int, argument: Any) -> Any:
        """It needs a gradient if it did at first, although a weight may have been frozen or thawed since."""
        if at in self.tracked:
            # A view, so that a gradient does not also flow from one argument back to another that it was computed from.
            return argument.view_as(argument) if argument.requires_grad else argument.detach().requires_grad_()
        if at in self.graph.effects.written:
            return _copy(argument)
        return argument.detach() if _is_tracked(argument) else argument
