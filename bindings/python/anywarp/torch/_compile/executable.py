"""A graph of ATen's operations as a function, for arguments of any size."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import torch
from torch.fx import GraphModule
from torch.utils._python_dispatch import _disable_current_modes

from ..._devices import PerProcess
from .lower import Facts, compute, first_line, read_on_host
from .piece import Settings
from .schedule import Schedule
from .specs import describe, specialise
from .transfer import Kept
from .usage import WATCHING, Usage

# The sets of sizes whose schedules are kept, and the most that the earlier ones may compute. Each has its own memory.
_SCHEDULES = 8
_ELEMENTS = 1 << 28


@contextlib.contextmanager
def _plainly() -> Iterator[None]:
    """A graph has already been through autograd, autocast and the caller's modes."""
    with torch.no_grad(), torch._C._DisableAutocast(), torch._C.DisableTorchFunction(), _disable_current_modes():
        yield


class Executable(PerProcess[dict[Any, Schedule]]):
    def __init__(self, module: GraphModule, settings: Settings, returned: int, weights: Collection[int] = ()) -> None:
        """Outputs after those `returned` may stay on the device. The arguments at the places of `weights` seldom change."""
        # What the engine has saved may have other strides than PyTorch recorded.
        for node in module.graph.nodes:
            if node.target in (torch.ops.aten.view.default, torch.ops.aten._unsafe_view.default):
                node.target = torch.ops.aten.reshape.default
        self._arguments, self._fixed = module.graph.find_nodes(op="placeholder"), read_on_host(module)
        self.module, self._settings, self._returned = module, settings, returned
        self._weights, self._lock = {node for at, node in enumerate(self._arguments) if at in weights}, threading.Lock()

    def _make(self) -> dict[Any, Schedule]:
        return {}

    def schedule(self, arguments: Sequence[Any]) -> Schedule:
        kept = tuple(isinstance(each, Kept) for each in arguments)
        specs = tuple(each.spec if isinstance(each, Kept) else describe(each) for each in arguments)
        with self._lock, _plainly():
            fixed = {
                node: each
                for node, each in zip(self._arguments, arguments)
                if node in self._fixed and torch.is_tensor(each)
            }
            known, key = self._native, (specs, kept, repr([each.tolist() for each in fixed.values()]))
            schedule = known.pop(key, None)
            if schedule is None:
                while len(known) >= _SCHEDULES or sum(each.elements for each in known.values()) > _ELEMENTS:
                    del known[next(iter(known))]
                fixed = {node: each.clone() for node, each in fixed.items()}
                facts = Facts(self.module, specialise(list(self.module.graph.nodes), specs), fixed)
                schedule = Schedule(facts, kept, self._returned, self._settings)
            known[key] = schedule
            return schedule

    def __call__(self, arguments: Sequence[Any]) -> list[Any]:
        schedule, usage = self.schedule(arguments), Usage()
        with _plainly():
            try:
                results = schedule.run(arguments, self._weights, usage)
            except ValueError as error:
                if "overflows f16" in str(error):
                    raise
                # A wrong index now raises PyTorch's own error, and a large integer gives its own result.
                results = self._in_torch(arguments)
                with self._lock:
                    schedule.leave_to_torch(first_line(error))
        for each in WATCHING:
            each.add(usage)
        return results

    def _in_torch(self, arguments: Sequence[Any]) -> list[Any]:
        *nodes, last = self.module.graph.nodes
        values = dict(zip(nodes, (each.fetch() if isinstance(each, Kept) else each for each in arguments)))
        for node in nodes[len(arguments) :]:
            values[node] = compute(self.module, node, values.__getitem__)
        return list(torch.fx.node.map_arg(last.args[0], values.__getitem__))
