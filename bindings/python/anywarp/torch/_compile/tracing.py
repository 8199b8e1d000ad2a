"""How PyTorch is to trace a model, so that its graph has the operations that there are rules for."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey
from torch._decomp import core_aten_decompositions, get_decompositions
from torch._decomp.decompositions import upsample_compute_output_size

from .._sizes import example
from .rules import rule_for
from .rules.windows import RESIZING
from .value import inverse

aten = torch.ops.aten


def _dropout(x: Tensor, chance: float, is_training: bool | None) -> Any:
    """As eager mode draws it, but the mask does not wait for `x`."""
    if x.device.type != "cpu" or is_training is False or not 0 < chance < 1:
        return NotImplemented
    order = sorted(range(x.ndim), key=lambda axis: -example(x.stride(axis)))
    noise = aten.bernoulli.p(torch.empty([x.shape[axis] for axis in order], dtype=x.dtype, device=x.device), 1 - chance)
    noise = noise.permute(inverse(order))
    return x * (noise / (1 - chance)), noise.bool()


def _full_like(x: Tensor, number: float, *, dtype: Any = None, device: Any = None, **options: Any) -> Any:
    """It then depends on no data."""
    if not x.is_contiguous() or options.get("memory_format") not in (None, torch.preserve_format):
        return NotImplemented
    return torch.full(x.shape, number, dtype=dtype or x.dtype, device=device or x.device)


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    """Random numbers are left as they are, so that a seed gives the same ones."""
    table = {
        **core_aten_decompositions(),
        **get_decompositions([aten.log_sigmoid_backward, aten.trunc, aten.new_empty_strided]),
    }
    table = {
        op: function
        for op, function in table.items()
        if rule_for(op) is None and torch.Tag.nondeterministic_seeded not in getattr(op, "tags", ())
        if "upsample" not in str(op) and "grid_sampler" not in str(op)
    }
    return {**table, aten.native_dropout.default: _dropout, aten.full_like.default: _full_like}


def resized(resize: Callable[..., Tensor], x: Tensor, size: Any, *options: Any) -> Tensor:
    """PyTorch's own would do the same, but takes no symbolic sizes."""
    *modes, scales = options
    return resize(x, upsample_compute_output_size(x.shape, size, scales), *modes, *(scales or [None, None]))


@contextlib.contextmanager
def whole_resizing() -> Iterator[None]:
    """While tracing, PyTorch would turn a resize into gathers, whose gradient is a slow scatter."""
    packets = [getattr(aten, name) for name in RESIZING]
    gradients = [getattr(aten, f"{name}_backward").default for name in RESIZING]
    overloads = [each for packet in packets for each in (packet.default, packet.vec)] + gradients
    usual = [dict(each.py_kernels) for each in overloads]
    try:
        for packet in packets:
            for key in (DispatchKey.Autograd, DispatchKey.CompositeImplicitAutograd):
                packet.default.py_kernels.pop(key, None)
                packet.vec.py_kernels[key] = functools.partial(resized, packet.default)
        for each in gradients:
            # Not all of them have a shape rule for symbolic sizes.
            each.py_kernels[DispatchKey.Meta] = lambda given, _, shape, *__: given.new_empty(shape)
        for each in overloads:
            each._dispatch_cache.clear()
        yield
    finally:
        for each, kernels in zip(overloads, usual):
            each.py_kernels.clear()
            each.py_kernels.update(kernels)
            each._dispatch_cache.clear()


def rebinds_an_argument(module: torch.fx.GraphModule) -> bool:
    """Whether it gives one other memory, by `x.data = y` or as a drop-in resizes its caller's tensor. PyTorch cannot compile that."""
    targets = aten.resize_.default, Tensor.set_, "set_"
    return any(node.target in targets and node.args[0].op == "placeholder" for node in module.graph.nodes)


def replace_resizes(module: torch.fx.GraphModule) -> None:
    """A drop-in resizes its caller's new, empty tensor. AOTAutograd cannot trace a later write into that, so it becomes a new one."""
    for part in module.modules():
        if not isinstance(part, torch.fx.GraphModule):
            continue
        for node in part.graph.find_nodes(op="call_function", target=aten.resize_.default):
            empty = node.all_input_nodes[0]
            if str(empty.target).startswith("new"):
                empty.replace_all_uses_with(node, lambda user, node=node: user > node)  # type: ignore[misc]
                node.target = aten.new_empty.default
        part.recompile()
