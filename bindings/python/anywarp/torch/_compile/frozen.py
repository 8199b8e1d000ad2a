"""A module's graph with its weights as constants, for `accelerate`."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import GraphModule, Node

from .rules.windows import RESIZING
from .tracing import aten, decompositions, resized


@functools.cache
def _decompositions() -> dict[Any, Any]:
    """`torch.export` keeps a composite operation whole unless it is listed."""
    composite = {
        op: function
        for op, function in torch.export.default_decompositions().items()
        if op.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd) and "upsample" not in str(op)
    }
    resizes = {getattr(aten, name).vec: functools.partial(resized, getattr(aten, name).default) for name in RESIZING}
    return {**composite, **decompositions(), **resizes}


def frozen(module: nn.Module, arguments: Sequence[Tensor]) -> tuple[GraphModule, list[Node]]:
    """With a copy of the weights. It also gives the nodes of the module's results."""
    program = torch.export.export(module, tuple(arguments), strict=False).run_decompositions(_decompositions())
    captured, tensors = program.graph_module, {**program.state_dict, **program.constants}
    places = list(zip(captured.graph.find_nodes(op="placeholder"), program.graph_signature.input_specs))
    last = places[-1][0]
    for node, spec in places:
        if spec.kind is not InputKind.USER_INPUT:
            captured.register_buffer(node.name, tensors[spec.target].detach().clone())  # type: ignore[index, union-attr]
            with captured.graph.inserting_after(last):
                weight = captured.graph.get_attr(node.name)
            weight.meta = node.meta
            node.replace_all_uses_with(weight)
            captured.graph.erase_node(node)
    results: Any = captured.graph.output_node().args[0]
    kinds = [spec.kind for spec in program.graph_signature.output_specs]
    return captured, [node for node, kind in zip(results, kinds) if kind is OutputKind.USER_OUTPUT]
