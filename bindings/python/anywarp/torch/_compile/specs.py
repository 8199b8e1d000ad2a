"""What each node of a graph gives for one set of arguments, short of its values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._subclasses import FakeTensorMode
from torch.fx import Node
from torch.fx.node import map_arg

from .value import Spec

# For what depends on the data.
UNKNOWN: Any = type("Unknown", (), {})()


def leaves(spec: Any) -> list[Any]:
    """A node gives one thing, or a list of them."""
    return [leaf for each in spec for leaf in leaves(each)] if type(spec) is list else [spec]


def describe(value: Any) -> Any:
    if isinstance(value, Spec):
        return value
    if isinstance(value, (list, tuple)):
        parts = [describe(each) for each in value]
        return UNKNOWN if any(each is UNKNOWN for each in parts) else parts
    if isinstance(value, Tensor):
        is_known = value.layout is torch.strided and all(type(each) is int for each in (*value.shape, *value.stride()))
        return Spec.of(value) if is_known else UNKNOWN
    return value if value is None or type(value) in (int, float, bool) else UNKNOWN


def stand_in(spec: Any) -> Any:
    """With empty tensors."""
    if isinstance(spec, Spec):
        return torch.empty_strided(spec.shape, spec.strides, dtype=spec.dtype, device=spec.device)
    return [stand_in(each) for each in spec] if isinstance(spec, list) else spec


def specialise(nodes: Sequence[Node], arguments: Sequence[Any]) -> dict[Node, Any]:
    """`arguments` are described. Where PyTorch has recorded symbolic sizes, the node is run again on empty tensors."""
    specs, mode = dict(zip([node for node in nodes if node.op == "placeholder"], arguments)), FakeTensorMode()
    for node in nodes[len(specs) :]:
        spec = describe(node.meta.get("val", UNKNOWN))
        if (
            spec is UNKNOWN
            and callable(node.target)
            and all(specs[each] is not UNKNOWN for each in node.all_input_nodes)
        ):
            try:
                with mode:
                    given, named = map_arg((node.args, node.kwargs), lambda each: stand_in(specs[each]))
                    spec = describe(node.target(*given, **named))
            except Exception:  # noqa: BLE001 (PyTorch then runs it, and reports what is wrong.)
                spec = UNKNOWN
        specs[node] = spec
    return specs
