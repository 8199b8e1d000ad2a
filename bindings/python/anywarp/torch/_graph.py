"""A module as a checked graph that reproduces its side effects."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from .._devices import device
from ._backend import check_version
from ._effects import TOLERANCE, Effects, agree
from ._objects import CONSTANTS
from ._state import State
from ._trial import Branches, Frame, flatten, memory, unflatten


def hooks(module: nn.Module) -> list[dict[int, Any]]:
    """The dicts that hold the hooks of a call."""
    everyones = [nn.modules.module._global_forward_pre_hooks, nn.modules.module._global_forward_hooks]
    return everyones + [each for layer in module.modules() for each in (layer._forward_pre_hooks, layer._forward_hooks)]


class Flat(nn.Module):
    """A module as a function from tensors to tensors, along the branches that an example takes."""

    def __init__(self, module: nn.Module, frame: Frame, effects: Effects, state: State) -> None:
        super().__init__()
        self.module, self.training = module, False
        # In a closure, since the exporter searches a module's attributes.
        self.capture = lambda: (frame, effects, state)

    def forward(self, *tensors: Tensor) -> list[Tensor]:
        frame, effects, state = self.capture()
        given = [each.clone() if index in effects.written else each for index, each in enumerate(tensors)]
        (arguments, keywords), branches = unflatten(given, frame), Branches(effects.ways)
        with branches:
            results = flatten(self.module(*arguments, **keywords))
            # Copies, since a value has one name, and an output might be an input or another output.
            outputs = [each.clone() for each in effects.traced(given, *results, state)]
        return [*outputs, functools.reduce(torch.logical_and, branches.holding)] if effects.ways else outputs


@contextlib.contextmanager
def _inference(module: nn.Module) -> Iterator[State]:
    """The module in eval mode. Whatever happens to it, and to all that it can reach, is undone."""
    roots = {"self": module, "the global hooks": hooks(module)[:2]}
    # Tensors of inference mode do not count their writes.
    with torch.inference_mode(False), torch.no_grad(), contextlib.ExitStack() as undo:
        given = State(roots)
        undo.callback(given.restore)
        # A scripted module keeps its mode elsewhere.
        for layer in module.modules():
            undo.callback(setattr, layer, "training", layer.training)
        module.eval()
        state = State(roots, given)
        undo.callback(state.restore)
        yield state


def _others(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Other values, which stay valid as indices, boxes and masks do."""
    generator = torch.Generator().manual_seed(0)

    def other(tensor: Tensor) -> Tensor:
        values = memory(tensor)
        noise = torch.rand(values.shape, generator=generator).to(values.device)
        values = values * (1 - 0.3 * noise) if tensor.any() else noise
        values = values if tensor.is_floating_point() else values.round()
        return values.to(tensor.dtype).as_strided(tensor.shape, tensor.stride())

    return [other(each) if each.is_floating_point() or each.dtype is torch.uint8 else each for each in tensors]


def check_capturable(module: nn.Module) -> None:
    if not isinstance(module, nn.Module):
        raise TypeError(f"expected a torch.nn.Module, but got {type(module).__name__}")
    check_version()
    if any(map(nn.parameter.is_lazy, [*module.parameters(), *module.buffers()])):
        raise NotImplementedError(f"{type(module).__name__} has lazy layers without weights; call it once first")


class Graph:
    """A module at one set of input shapes, captured and checked."""

    def __init__(self, module: nn.Module, inputs: tuple[tuple[Any, ...], dict[str, Any]], backend: str) -> None:
        device(backend)
        self.backend = backend
        tensors, frame = flatten(inputs)
        for leaf in frame[1]:
            if leaf is not Tensor and not isinstance(leaf, CONSTANTS):
                raise TypeError(f"an argument must be a tensor, a number, a string or None, not {type(leaf).__name__}")
        with _inference(module) as state:
            tensors = [each.detach() for each in tensors]
            others = _others(tensors)
            self.effects = effects = Effects(module, tensors, others, frame, state)
            expected = [effects.outputs(trial) for trial in (0, 1)]
            # Copies, since one tensor given twice would become one input.
            constant = self._capture(Flat(module, frame, effects, state), [each.clone() for each in tensors], inputs[0])
            effects.settle(constant, state)

        def computed(outputs: list[Tensor]) -> list[Tensor]:
            first = effects.result_count + len(effects.written)
            return [each for index, each in enumerate(outputs) if index - first not in constant]

        self.kinds = [(each.device, each.dtype) for each in computed(expected[0] or [])]
        # Strides decide whether `contiguous` copies. What it leaves alone when it does not, it leaves alone anyway.
        is_general = all(each.is_contiguous() for each in tensors) and not effects.depends_on_strides(len(tensors))
        self._strides = None if is_general else [each.stride() for each in tensors]
        results, holds = self.run(others)
        results, wanted = (results, expected[1]) if holds else (self.run(tensors)[0], expected[0])
        # What passes through NumPy is captured as a constant, and is right only for the example.
        if wanted is None or not agree(results, computed(wanted), TOLERANCE):
            raise RuntimeError(
                "on a second input, the captured graph's result is not the module's. Does the module compute through "
                "NumPy or a compiled extension?"
            )

    def _capture(self, flat: Flat, tensors: Sequence[Tensor], arguments: tuple[Any, ...]) -> list[int]:
        """Makes the graph, and gives the places of the stored tensors that it leaves out."""
        raise NotImplementedError

    def takes(self, tensors: Sequence[Tensor]) -> bool:
        """Whether it holds for these strides."""
        return self._strides is None or self._strides == [each.stride() for each in tensors]

    def run(self, tensors: Sequence[Tensor]) -> tuple[list[Tensor], bool]:
        """The outputs, and whether these inputs take the branches that were captured."""
        raise NotImplementedError
