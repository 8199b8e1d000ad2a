"""`DataParallel` and `torch.distributed` with one card."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import distributed, nn
from torch.nn.parallel import _functions

from ..notes import is_script, say_once
from .memory import CARD
from .runtime import Stream


def _data_parallel() -> None:
    """Subclasses, such as mmcv's, unpack their batches in `scatter`, which PyTorch calls only if it has a card."""
    construct = nn.DataParallel.__init__

    def __init__(self: Any, module: nn.Module, device_ids: Any = None, output_device: Any = None, dim: int = 0) -> None:
        construct(self, module.cuda())
        self.device_ids, self.output_device, self.src_device_obj, self.dim = [0], 0, CARD, dim

    def forward(self: Any, *inputs: Any, **keywords: Any) -> Any:
        each_inputs, each_keywords = self.scatter(inputs, keywords, self.device_ids)
        return self.module(*(each_inputs or [()])[0], **(each_keywords or [{}])[0])

    def data_parallel(
        module: nn.Module, inputs: Any, device_ids: Any = None, output_device: Any = None, dim: int = 0, **more: Any
    ) -> Any:
        inputs = inputs if isinstance(inputs, tuple) else () if inputs is None else (inputs,)
        return module(*inputs, **(more.get("module_kwargs") or {}))

    def parallel_apply(modules: Any, inputs: Any, kwargs_tup: Any = None, devices: Any = None) -> list[Any]:
        batches = (each if isinstance(each, (list, tuple)) else [each] for each in inputs)
        calls = zip(modules, batches, kwargs_tup or [{}] * len(modules))
        return [module(*batch, **keywords) for module, batch, keywords in calls]

    replacements: list[tuple[Any, str, Any]] = [
        (nn.DataParallel, "__init__", __init__),
        (nn.DataParallel, "forward", forward),
        (nn.parallel, "data_parallel", data_parallel),
        (nn.parallel, "replicate", lambda network, devices, detach=False: [network] * len(devices)),
        (nn.parallel, "parallel_apply", parallel_apply),
        (_functions.Scatter, "apply", staticmethod(lambda cards, sizes, dim, tensor: (tensor.cuda(),))),
        (_functions.Gather, "apply", staticmethod(lambda card, dim, *parts: torch.cat(torch.atleast_1d(parts), dim))),
        (_functions, "_get_stream", lambda device: Stream()),
    ]
    for owner, name, value in replacements:
        setattr(owner, name, value)


def _without_cards(function: Callable[..., Any]) -> Callable[..., Any]:
    signature = inspect.signature(function)

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        bound = signature.bind(*arguments, **keywords)
        for name in bound.arguments.keys() & {"device_id", "device_ids", "output_device"}:
            bound.arguments[name] = None
        if "nccl" in str(bound.arguments.get("backend")).lower():
            say_once("torch.distributed uses Gloo in place of NCCL")
            bound.arguments.update(backend="gloo", pg_options=None)
        return function(*bound.args, **bound.kwargs)

    return call


def _synchronised_norm() -> None:
    """PyTorch refuses it on the CPU, even where there is no other process to share statistics with."""
    shared = nn.SyncBatchNorm.forward

    def forward(self: nn.SyncBatchNorm, input: torch.Tensor) -> torch.Tensor:
        is_shared = (
            self.training and distributed.is_initialized() and distributed.get_world_size(self.process_group) > 1
        )
        return shared(self, input) if is_shared else super(nn.SyncBatchNorm, self).forward(input)

    setattr(nn.SyncBatchNorm, "forward", forward)  # noqa: B010
    setattr(nn.parallel.DistributedDataParallel, "_passing_sync_batchnorm_handle", lambda *_: None)  # noqa: B010


def install() -> None:
    _data_parallel()
    if not distributed.is_available():
        return
    for name in ("init_process_group", "new_group", "barrier"):
        setattr(distributed, name, _without_cards(getattr(distributed, name)))
    vars(distributed)["is_nccl_available"] = lambda: is_script(sys._getframe(1).f_globals)
    wrapper = nn.parallel.DistributedDataParallel
    setattr(wrapper, "__init__", _without_cards(wrapper.__init__))  # noqa: B010
    _synchronised_norm()
