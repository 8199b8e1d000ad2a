"""Second derivatives, as a gradient penalty needs. PyTorch's compiler has none, so such a backward pass runs in eager mode."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import get_gradient_edge

Function = Callable[..., Sequence[Any]]


def _is_tracked(value: Any) -> bool:
    return isinstance(value, Tensor) and value.requires_grad


class TwiceDifferentiable:
    """`written` are the places of the arguments that the graph writes into, none of which has a gradient."""

    def __init__(self, compiled: Function, eager: Function, written: Collection[int], is_random: bool) -> None:
        self.compiled, self.eager, self.written, self.is_random = compiled, eager, written, is_random

    def __call__(self, *arguments: Any) -> Any:
        return _Call.apply(self, *arguments)


class _Call(torch.autograd.Function):
    """The compiled function has an autograd graph of its own, inside this node."""

    @staticmethod
    def forward(ctx: Any, graph: TwiceDifferentiable, *arguments: Any) -> tuple[Any, ...]:
        ctx.graph, ctx.chance = graph, torch.get_rng_state() if graph.is_random else None
        ctx.autocast = torch.is_autocast_enabled("cpu"), torch.get_autocast_dtype("cpu")
        ctx.arguments = [each.clone() if at in graph.written else each for at, each in enumerate(arguments)]
        ctx.versions = [each._version for each in ctx.arguments if _is_tracked(each)]
        inner = [each.detach().requires_grad_() if _is_tracked(each) else each for each in arguments]
        with torch.enable_grad():
            results = graph.compiled(*inner)
            ctx.leaves = [each for each in inner if _is_tracked(each)]
            ctx.edges = [get_gradient_edge(each) if _is_tracked(each) else None for each in results]
        outputs = [each.detach() if _is_tracked(each) else each for each in results]
        ctx.mark_non_differentiable(*(each for each in results if isinstance(each, Tensor) and not each.requires_grad))
        ctx.set_materialize_grads(False)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *given: Tensor | None) -> tuple[Tensor | None, ...]:
        used = [at for at, each in enumerate(given) if each is not None and ctx.edges[at] is not None]
        if ctx.arguments is None:
            raise RuntimeError(
                "a compiled graph is gone after its backward pass, even if that reached only some of its outputs\n"
                "  help: pass retain_graph=True to the earlier backward pass, or add the losses up"
            )
        is_twice, is_kept = torch.is_grad_enabled(), torch._C._autograd._get_current_graph_task_keep_graph()
        outputs, leaves = _again(ctx) if is_twice and used else (ctx.edges, ctx.leaves)
        gradients: Any = [given[at] for at in used]
        found = iter(
            torch.autograd.grad([outputs[at] for at in used], leaves, gradients, is_kept, is_twice, allow_unused=True)
            if used
            else ()
        )
        if not is_kept:
            ctx.arguments = ctx.leaves = None
        return tuple(next(found, None) if is_needed else None for is_needed in ctx.needs_input_grad)


def _again(ctx: Any) -> tuple[Sequence[Any], list[Tensor]]:
    """The forward pass in eager mode, with the same random numbers and no second write into any buffer."""
    if ctx.versions != [each._version for each in ctx.arguments if _is_tracked(each)]:
        raise RuntimeError("a tensor that a second derivative needs has been modified by an inplace operation")
    # Views, so that a gradient does not also flow from one argument back to another that it was computed from.
    arguments = [
        each.clone() if at in ctx.graph.written else each.view_as(each) if _is_tracked(each) else each
        for at, each in enumerate(ctx.arguments)
    ]
    with torch.random.fork_rng([], ctx.chance is not None), torch.autocast("cpu", ctx.autocast[1], ctx.autocast[0]):
        if ctx.chance is not None:
            torch.set_rng_state(ctx.chance)
        return ctx.graph.eager(*arguments), [each for each in arguments if _is_tracked(each)]
