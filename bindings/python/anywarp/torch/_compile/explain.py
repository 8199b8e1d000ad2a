"""What runs where."""

from __future__ import annotations

import contextlib
import copy
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from ..._devices import device
from .._backend import with_own_cache
from .arithmetic import operations
from .backend import compile_graph, settings_of
from .usage import Usage, watched

_OUTSIDE = "it is in no captured graph that has heavy work"


class Leftover(NamedTuple):
    """An operation that stayed in PyTorch."""

    operation: str
    reason: str
    flops: int


@dataclass(frozen=True)
class Explanation:
    """One call, once the weights are on the device. Later releases may add fields."""

    device: str
    share: float
    """Of the floating-point operations, from 0 to 1."""
    flops: int
    pieces: int
    """Each is one trip to the device and back."""
    dispatches: int
    uploaded: int
    """In bytes, as is `downloaded`. Both are 0 on the CPU."""
    downloaded: int
    left: list[Leftover]
    """The largest first."""

    def __str__(self) -> str:
        moved = f"uploaded: {self.uploaded / 1e6:.3g} MB, downloaded: {self.downloaded / 1e6:.3g} MB"
        lines = [
            f"{self.share:.1%} of {self.flops / 1e9:.3g} GFLOP run in anywarp on {self.device}",
            f"pieces: {self.pieces}, dispatches: {self.dispatches}, {moved}",
            *["left to PyTorch:"] * bool(self.left),
        ]
        left = [f"  {each.flops / max(self.flops, 1):6.1%}  {each.operation}: {each.reason}" for each in self.left]
        return "\n".join(lines + left)


class _Counting(TorchDispatchMode):
    """It sees only what runs outside of the compiled graphs."""

    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()
        self.counts: Counter[tuple[str, str]] = Counter()

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    @torch.compiler.disable  # type: ignore[misc, untyped-decorator, unused-ignore]
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if count := operations(func, args, result):
            self.counts[func._schema.name, _OUTSIDE] += count
        return result


@contextlib.contextmanager
def measured() -> Iterator[Usage]:
    """All that runs meanwhile, compiled or not."""
    with watched() as usage, _Counting() as outside:
        yield usage
    usage.in_torch.update(outside.counts)


def _call(model: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    return model(*arguments, **keywords)


def _private(tensor: Tensor) -> Tensor:
    return tensor.detach().clone().requires_grad_(tensor.requires_grad)


def explain(
    model: Callable[..., Any], inputs: tuple[Any, ...], keywords: dict[str, Any], options: Mapping[str, str] | None
) -> Explanation:
    settings = settings_of(options)
    model = getattr(model, "_orig_mod", model)
    if isinstance(model, nn.Module):
        # weight_norm leaves tensors behind that cannot be copied, and that the next call replaces.
        held = [each for layer in model.modules() for each in vars(layer).values() if isinstance(each, Tensor)]
        model = copy.deepcopy(model, {id(each): each.detach() for each in held if not each.is_leaf})
    compiled = torch.compile(
        with_own_cache(_call, "explained"), backend=compile_graph, options=dict(settings._asdict())
    )

    def call() -> None:
        given, named = tree_map_only(Tensor, _private, (inputs, keywords))
        results = [
            each for each in tree_leaves(compiled(model, *given, **named)) if getattr(each, "requires_grad", False)
        ]
        if results and getattr(model, "training", False):
            torch.autograd.backward(results, [torch.ones_like(each) for each in results])
            model.zero_grad()  # type: ignore[attr-defined]

    with (
        torch.random.fork_rng([]),
        torch.set_grad_enabled(getattr(model, "training", False) and torch.is_grad_enabled()),
    ):
        for _ in range(2):
            with measured() as usage:
                call()
    left = [Leftover(*key, flops) for key, flops in usage.in_torch.most_common()]
    name, backend, _ = device(settings.backend).best()
    total = usage.in_engine + sum(each.flops for each in left)
    counts = usage.pieces, usage.dispatches, usage.uploaded, usage.downloaded
    return Explanation(f"{name} ({backend})", usage.share(), total, *counts, left)
