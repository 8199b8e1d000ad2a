"""What `torch.compile` calls with each graph that it has captured."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import default_partition
from torch._guards import TracingContext
from torch.fx import GraphModule

from ..._devices import device
from .executable import Executable
from .lower import is_ordered, name_of
from .piece import Settings
from .tracing import decompositions, whole_resizing
from .transfer import Kept, is_token, kept_for, token_for
from .twice import TwiceDifferentiable


def settings_of(options: Mapping[str, str] | None) -> Settings:
    unknown = [name for name in options or {} if name not in Settings._fields]
    if unknown:
        raise ValueError(f"anywarp has no option {unknown[0]!r}; it has 'backend' and 'precision'")
    settings = Settings(**options or {})
    if settings.precision not in ("f32", "f16"):
        raise ValueError(f"the precision must be 'f32' or 'f16', not {settings.precision!r}")
    device(settings.backend)
    return settings


def _boxed(function: Callable[[list[Any]], list[Any]]) -> Any:
    """It takes its arguments as one list."""
    setattr(function, "_boxed_call", True)  # noqa: B010
    return function


class _Passes:
    """AOTAutograd's callbacks for one graph."""

    def __init__(self, settings: Settings, weights: Sequence[int]) -> None:
        self._settings, self._weights = settings, weights
        # The forward pass's outputs before those that it saves.
        self._returned = 0
        self.facts: Any = None
        self.is_random = False

    def partition(self, joint: GraphModule, inputs: Any, **options: Any) -> tuple[GraphModule, GraphModule]:
        forward, backward = default_partition(joint, inputs, **options)
        outputs = forward.graph.output_node().args[0]
        # Such an operation reads memory as PyTorch would have laid it out.
        needs_strides = any("as_strided" in name_of(node) for node in backward.graph.nodes)
        self._returned = len(outputs) if needs_strides else options["num_fwd_outputs"]  # type: ignore[arg-type]
        self.is_random = any(map(is_ordered, joint.graph.nodes))
        return forward, backward

    def _executable(self, module: GraphModule, returned: int | None, settings: Settings, *, is_forward: bool) -> Executable:
        count = len(module.graph.output_node().args[0])  # type: ignore[arg-type]
        weights = [at for at in self._weights if at < len(module.graph.find_nodes(op="placeholder")) and is_forward]
        return Executable(module, settings, count if returned is None else returned, weights)

    def inference(self, module: GraphModule, _: Any) -> Any:
        executable = self._executable(module, None, self._settings, is_forward=True)
        return _boxed(lambda arguments: executable(arguments))

    def forward(self, module: GraphModule, _: Any) -> Any:
        self.facts = TracingContext.get().fw_metadata
        executable = self._executable(module, self._returned, self._settings, is_forward=True)
        return _boxed(lambda given: [token_for(each) if isinstance(each, Kept) else each for each in executable(given)])

    def backward(self, module: GraphModule, _: Any) -> Any:
        # Small gradients would vanish in f16.
        executable = self._executable(module, None, self._settings._replace(precision="f32"), is_forward=False)

        def run(given: list[Any]) -> list[Any]:
            arguments = [kept_for(each) if is_token(each) else each for each in given]
            given.clear()
            return executable(arguments)

        return _boxed(run)


def compile_graph(
    module: GraphModule, examples: Sequence[Any], *, options: Mapping[str, str] | None = None, mode: str | None = None
) -> Callable[..., Any]:
    """`mode` is for Inductor, and is ignored."""
    weights = [
        at
        for at, (each, node) in enumerate(zip(examples, module.graph.nodes))
        if isinstance(each, torch.nn.Parameter) or "_buffers_" in node.name
    ]
    passes = _Passes(settings_of(options), weights)
    compiler = aot_autograd(
        fw_compiler=passes.forward,
        bw_compiler=passes.backward,
        inference_compiler=passes.inference,
        partition_fn=passes.partition,
        decompositions=decompositions(),
    )
    with whole_resizing():
        compiled = compiler(module, examples)
    facts = passes.facts
    if facts is None:
        return compiled
    written = {at for at, each in enumerate(facts.input_info) if each.mutates_data or each.mutates_metadata}
    # An inner autograd graph cannot write into the outer one's tensors, nor give views of them.
    is_entangled = facts.num_outputs_aliased or any(facts.input_info[at].requires_grad for at in written)
    if is_entangled or len(facts.input_info) != len(examples) or facts.grad_enabled_mutation is not None:
        return compiled
    return TwiceDifferentiable(compiled, module.forward, written, passes.is_random)
