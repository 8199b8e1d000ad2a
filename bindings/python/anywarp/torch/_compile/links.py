"""The nodes that stand for a compiled graph in the caller's autograd, with the edges that eager mode would have.

Each result has a *link*, and each group of arguments that the same results depend on has a *gate*. So a backward pass from one result
never visits what only another needs, which an earlier pass may have freed. Links usually just hand their gradients to the call, and the
first gate then goes back through everything at once.

A link also has edges to the *sources* of its result: other results that it was computed from, as a model's output is from a feature. If
something may look at a source's gradient, the link goes back to its sources itself, through a repetition of the graph in eager mode.
"""

from __future__ import annotations

import weakref
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

Gradients = Sequence["Tensor | None"]
_Function = TypeVar("_Function")


def untraced(function: _Function) -> _Function:
    """A compiled function may start a backward pass itself, and the compiler would then read this code too."""
    return cast(_Function, torch.compiler.disable(function))  # type: ignore[no-untyped-call, unused-ignore]


class Source:
    """A result that others were computed from, as it was when the graph gave it."""

    def __init__(self, result: Tensor) -> None:
        self.anchor, self._result = _Anchor.apply(result), weakref.ref(result)
        # As `register_hook` would, since hooks outlive their tensor.
        if result._backward_hooks is None:
            result._backward_hooks = OrderedDict()
            result.grad_fn._register_hook_dict(result)  # type: ignore[union-attr]
        self._hooks, self._node_hooks = result._backward_hooks, getattr(result.grad_fn, "hooks", None)

    def is_watched(self) -> bool:
        return bool(self._hooks or self._node_hooks) or getattr(self._result(), "retains_grad", False)


class _Anchor(torch.autograd.Function):
    """It has a tensor's place in autograd's graph, without its memory or later writes into it."""

    @staticmethod
    def forward(ctx: Any, tensor: Tensor) -> Tensor:
        ctx.set_materialize_grads(False)
        return tensor.new_empty_strided(tensor.shape, [0] * tensor.ndim)

    @staticmethod
    @untraced
    def backward(ctx: Any, given: Tensor | None) -> Tensor | None:
        return given


class Gate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, gradients: Callable[[], Gradients], *_: Tensor) -> Tensor:
        ctx.gradients = gradients
        ctx.set_materialize_grads(False)
        return torch.empty(0, device="cpu")

    @staticmethod
    @untraced
    def backward(ctx: Any, _: None) -> tuple[Tensor | None, ...]:
        return None, *ctx.gradients()


class Link(torch.autograd.Function):
    """Its operands are the anchors of its sources, and then its gates."""

    @staticmethod
    def forward(ctx: Any, parts: Any, *_: Tensor) -> Tensor:
        result, ctx.hand_over, ctx.go_back, ctx.sources = parts
        ctx.hooks = []
        ctx.set_materialize_grads(False)
        return Tensor.detach(result)

    @staticmethod
    @untraced
    def backward(ctx: Any, given: Tensor | None) -> tuple[Tensor | None, ...]:
        # Autograd tells whether a pass has named its inputs, but not which.
        is_plain = torch.autograd._is_checkpoint_valid() and not torch.is_grad_enabled()
        found: Gradients = []
        if given is not None and any(not is_plain or each.is_watched() for each in ctx.sources):
            found = ctx.go_back(given)
        elif given is not None:
            ctx.hand_over(given)
        return None, *found, *[None] * (len(ctx.needs_input_grad) - 1 - len(found))


def _noting(name: str) -> Callable[..., Any]:
    """Autograd does not tell whether a node has hooks."""

    def register(node: Any, hook: Callable[..., Any]) -> Any:
        node.hooks.append(name)
        return getattr(torch._C._FunctionBase, name)(node, hook)

    return register


for _name in ("register_hook", "register_prehook"):
    setattr(Link._backward_cls, _name, _noting(_name))  # type: ignore[attr-defined, unused-ignore]


def partial_gradients(
    outputs: Sequence[Tensor], given: Sequence[Tensor], twins: Sequence[Tensor], originals: Sequence[Tensor]
) -> Gradients:
    """By each twin, leaving out the paths through the others. A later pass goes on from a twin to its original."""
    is_twice = torch.is_grad_enabled()
    starts = [each.detach().requires_grad_() if is_twice and each.requires_grad else each for each in given]

    def stop(twin: Any) -> Any:
        number = twin.output_nr
        return twin.grad_fn.register_prehook(lambda each: (*each[:number], None, *each[number + 1 :]))

    stops = [stop(each) for each in twins if each.grad_fn]
    try:
        found = torch.autograd.grad(outputs, twins, starts, True, is_twice, allow_unused=True)
    finally:
        for each in stops:
            each.remove()
    if not is_twice:
        return found
    moving = [at for at, each in enumerate(given) if each.requires_grad]
    twins, originals = [*twins, *(starts[at] for at in moving)], [*originals, *(given[at] for at in moving)]
    again: Gradients = _Again.apply((found, twins, originals), *originals)
    return again


class _Again(torch.autograd.Function):
    """Gradients that were found among the twins, as functions of the originals."""

    @staticmethod
    def forward(ctx: Any, parts: Any, *_: Tensor) -> tuple[Tensor | None, ...]:
        ctx.parts = parts
        ctx.set_materialize_grads(False)
        return tuple(None if each is None else each.detach() for each in parts[0])

    @staticmethod
    @untraced
    def backward(ctx: Any, *given: Tensor | None) -> tuple[Tensor | None, ...]:
        found, twins, originals = ctx.parts
        used = [at for at, each in enumerate(given) if each is not None and found[at].requires_grad]
        starts: Any = [given[at] for at in used]
        if not used:
            return (None,) * (1 + len(twins))
        return None, *partial_gradients([found[at] for at in used], starts, twins, originals)
