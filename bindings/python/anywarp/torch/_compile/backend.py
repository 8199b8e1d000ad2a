"""What `torch.compile` calls with each graph that it has captured."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.exc import SkipFrame
from torch._functorch.aot_autograd import SerializableAOTDispatchCompiler  # type: ignore[attr-defined]
from torch._functorch.partitioners import default_partition
from torch._guards import TracingContext
from torch.fx import GraphModule

from ..._devices import device
from .autograd import Differentiable, has_functions
from .cache import caching
from .effects import Effects
from .lower import is_ordered, name_of
from .passes import LOADED, Pass
from .piece import Settings
from .tangents import Tangent, tangents_of
from .tracing import decompositions, rebinds_an_argument, replace_resizes, whole_resizing

# As a count of outputs.
_ALL = sys.maxsize


def settings_of(options: Mapping[str, str] | None) -> Settings:
    unknown = [name for name in options or {} if name not in Settings._fields]
    if unknown:
        raise ValueError(f"anywarp has no option {unknown[0]!r}; it has 'backend' and 'precision'")
    settings = Settings(**options or {})
    if settings.precision not in ("f32", "f16"):
        raise ValueError(f"the precision must be 'f32' or 'f16', not {settings.precision!r}")
    device(settings.backend)
    return settings


class _Compilers:
    """AOTAutograd's callbacks for one graph."""

    def __init__(self, settings: Settings, weights: list[int], argument_count: int) -> None:
        self._settings, self._weights, self._argument_count = settings, weights, argument_count
        # The forward pass's outputs before those that it saves.
        self._returned, self._is_random = 0, False
        self._tangents: tuple[Tangent, ...] = ()

    def partition(self, joint: GraphModule, inputs: Any, **options: Any) -> tuple[GraphModule, GraphModule]:
        forward, backward = default_partition(joint, inputs, **options)
        # Such an operation reads memory as PyTorch would have laid it out.
        needs_strides = any("as_strided" in name_of(node) for node in backward.graph.nodes)
        self._returned = _ALL if needs_strides else options["num_fwd_outputs"]
        self._is_random = any(map(is_ordered, joint.graph.nodes))
        self._tangents = tangents_of(backward.graph)
        return forward, backward

    def inference(self, module: GraphModule, _: Any) -> Pass:
        LOADED.append(Pass(module, self._settings, _ALL, self._weights))
        return LOADED[-1]

    def forward(self, module: GraphModule, _: Any) -> Pass:
        facts: Any = TracingContext.get().fw_metadata
        # The engine never writes over a saved tensor, so a graph may be retained.
        facts.bw_donated_idxs = []
        made = Pass(module, self._settings, self._returned, self._weights)
        made.effects = Effects.of(facts, module.graph, self._argument_count, self._tangents, self._is_random)
        LOADED.append(made)
        return made

    def backward(self, module: GraphModule, _: Any) -> Pass:
        # Small gradients would vanish in f16.
        return Pass(module, self._settings._replace(precision="f32"), _ALL, [])


def compile_graph(
    module: GraphModule, examples: Sequence[Any], *, options: Mapping[str, str] | None = None, mode: str | None = None
) -> Callable[..., Any]:
    """`mode` is for Inductor, and is ignored. PyTorch compiles on one thread at a time."""
    weights = [
        at
        for at, (each, node) in enumerate(zip(examples, module.graph.nodes))
        if isinstance(each, torch.nn.Parameter) or "_buffers_" in node.name
    ]
    settings = settings_of(options)
    if rebinds_an_argument(module):
        # The functions that it calls are still compiled.
        raise SkipFrame("anywarp leaves a function that resizes or rebinds a tensor to eager mode")
    replace_resizes(module)
    ours = _Compilers(settings, weights, len(examples))
    compiler = aot_autograd(
        fw_compiler=SerializableAOTDispatchCompiler(Pass, ours.forward),
        bw_compiler=SerializableAOTDispatchCompiler(Pass, ours.backward),
        inference_compiler=SerializableAOTDispatchCompiler(Pass, ours.inference),
        partition_fn=ours.partition,
        decompositions=decompositions(),
    )
    try:
        with whole_resizing(), caching(examples, (settings, weights)):
            compiled = compiler(module, examples)
        passes = LOADED.copy()
    finally:
        LOADED.clear()
    effects = next((each.effects for each in passes if each.effects), None)
    # The engine would get none of it.
    if passes and all(each.is_light() for each in passes) and not has_functions(module):
        return module.forward
    usual = Differentiable(compiled, module, effects) if effects else compiled

    def call(*arguments: Any) -> Any:
        has_tangents = torch.autograd.forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active()
        return (module.forward if has_tangents else usual)(*arguments)

    return call
