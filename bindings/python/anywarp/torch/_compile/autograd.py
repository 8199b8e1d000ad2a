"""Gives a compiled graph the parts of eager mode's autograd that PyTorch's compiler lacks.

The compiled function has an autograd graph of its own, inside one node of the caller's. That node usually just goes back through
it. It repeats the forward pass in eager mode for what a compiled backward pass cannot do: second derivatives, batches of
gradients, a second pass for other outputs, and hooks on a result that later results were computed from.
"""

from __future__ import annotations

import weakref
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import get_gradient_edge
from torch.fx import GraphModule

from .effects import Effects
from .lower import name_of
from .pruning import without_tangents

# A tensor of up to this many elements is copied for a repetition, in case it changes meanwhile.
_SMALL = 1 << 12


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
        results: Any = list(module.graph.nodes)[-1].args[0]
        # The node's outputs that other results were computed from.
        own = [len(getattr(each, "users", ())) > 1 for each, base in zip(results, effects.bases) if base is None]
        self.feeding = [len(effects.overwritten) + at for at, feeds in enumerate(own) if feeds]
        self.has_functions = has_functions(module)

    def __call__(self, *arguments: Any) -> list[Any]:
        given = [each.clone() if at in self.effects.overwritten else each for at, each in enumerate(arguments)]
        call = _Call(self, arguments)
        outputs = _Node.apply(call, *given)
        for at in self.feeding:
            if _is_tracked(outputs[at]):
                # Autograd does not know this dict, so the hooks that are added to it are left for `_Call` to run.
                outputs[at]._backward_hooks = hooks = OrderedDict[int, Any]()
                call.watched[at] = weakref.ref(outputs[at]), hooks
        return self.effects.apply(arguments, outputs, call.views)


class _Call:
    """One call of the graph, for as long as it may be differentiated."""

    def __init__(self, graph: Differentiable, arguments: Sequence[Any]) -> None:
        self.graph, self.views = graph, list[Any]()
        self.watched: dict[int, tuple[weakref.ref[Tensor], dict[int, Any]]] = {}
        self._layouts = {at: arguments[at].stride() for at in graph.effects.overwritten}
        self._chance = torch.get_rng_state() if graph.effects.is_random else None
        self._autocast = torch.get_autocast_dtype("cpu"), torch.is_autocast_enabled("cpu")

    def _run(self, function: Callable[..., Sequence[Any]], arguments: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        given = list(arguments)
        for at, strides in self._layouts.items():
            given[at] = given[at].new_empty_strided(given[at].shape, strides).copy_(given[at])
        return self.graph.effects.split(given, function(*given))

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
            outputs, self.views = self._run(self.graph.compiled, inner)
            self._edges = {at: get_gradient_edge(each) for at, each in enumerate(outputs) if _is_tracked(each)}
        self._leaves: Any = [each for each in inner if _is_tracked(each)]
        # The outputs that no backward pass has freed.
        self._open = set(self._edges)
        return outputs

    def backward(self, given: Sequence[Tensor | None]) -> Sequence[Tensor | None]:
        """The gradients of the arguments that need one."""
        used = {at: each for at, each in enumerate(given) if each is not None and at in self._edges}
        if not self._open.issuperset(used):
            raise RuntimeError(
                "Trying to backward through the graph a second time; pass retain_graph=True the first time"
            )
        is_kept = torch._C._autograd._get_current_graph_task_keep_graph()
        is_hooked = any(hooks or getattr(output(), "retains_grad", False) for output, hooks in self.watched.values())
        functorch = torch._C._functorch
        is_batched = any(
            functorch.is_legacy_batchedtensor(each) or functorch.is_batchedtensor(each) for each in used.values()
        )
        if not used:
            return []
        if torch.is_grad_enabled() or is_hooked or is_batched or self._leaves is None:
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

    def _in_eager_mode(self, given: dict[int, Tensor]) -> Sequence[Tensor | None]:
        """With the same random numbers, and no second write into any buffer."""
        is_twice = torch.is_grad_enabled()
        if is_twice and self.graph.has_functions:
            raise NotImplementedError(
                "a compiled graph that holds an autograd.Function has no second derivative\n"
                "  help: call that Function under torch.compiler.disable, or give the launcher --accelerate never"
            )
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
            outputs, _ = self._run(self.graph.eager, arguments)
        for at, (output, hooks) in self.watched.items():
            for hook in hooks.values():
                outputs[at].register_hook(hook)
            if getattr(output(), "retains_grad", False):
                outputs[at].register_hook(_completing(output(), given.get(at)))
        leaves = [each for each in arguments if _is_tracked(each)]
        found = torch.autograd.grad(
            [outputs[at] for at in given], leaves, list(given.values()), True, is_twice, allow_unused=True
        )
        gradients = iter(found)
        for each, version in zip(self._arguments, self._versions):
            matters = (
                next(gradients) is not None if _is_tracked(each) else torch.is_tensor(each) and not each.is_inference()
            )
            if matters and each._version != version:
                raise RuntimeError("a tensor that a backward pass needs has been modified by an inplace operation")
        return found


def _completing(output: Any, known: Tensor | None) -> Callable[[Tensor], None]:
    """`retain_grad` has seen only the part of the gradient that came from outside."""

    def complete(whole: Tensor) -> None:
        rest = whole.clone() if known is None else whole - known
        output.grad = rest if output.grad is None else output.grad + rest

    return complete


class _Node(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: _Call, *arguments: Any) -> tuple[Any, ...]:
        ctx.call, outputs = call, call.forward(arguments)
        ctx.mark_non_differentiable(*(each for each in outputs if isinstance(each, Tensor) and not each.requires_grad))
        ctx.set_materialize_grads(False)
        return tuple(each.detach() if _is_tracked(each) else each for each in outputs)

    @staticmethod
    def backward(ctx: Any, *given: Tensor | None) -> tuple[Tensor | None, ...]:
        found = iter(ctx.call.backward(given))
        return tuple(next(found, None) if is_needed else None for is_needed in ctx.needs_input_grad)
