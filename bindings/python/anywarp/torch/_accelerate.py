"""Whole modules in anywarp's engine."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
from typing import Any

from torch import Tensor, nn

from .._arrays import place_of
from ._captured import EngineGraph, OnnxGraph
from ._effects import CAPTURING
from ._graph import Graph, check_capturable, hooks
from ._trial import Frame, flatten

# The graphs that are kept, each for its shapes, branches and hooks.
_GRAPHS = 4


def _arguments(example_inputs: Any) -> tuple[Any, ...]:
    return tuple(example_inputs) if isinstance(example_inputs, (tuple, list)) else (example_inputs,)


class _Accelerated(nn.Module):
    """The original is no child of it, since changing its weights or its mode would not reach the graphs."""

    _module: nn.Module

    def __init__(self, module: nn.Module, backend: str) -> None:
        check_capturable(module)
        super().__init__()
        vars(self)["_module"], self.training = module, False
        self._backend, self._hooks = backend, hooks(module)
        self._graphs: list[tuple[Any, Graph]] = []

    def __reduce__(self) -> tuple[Any, ...]:
        """The copy captures the module at its first call."""
        return _Accelerated, (self._module, self._backend)

    def _key(self, tensors: list[Tensor], frame: Frame) -> Any:
        hook_numbers = [number for each in self._hooks if each for number in each]
        return [(each.shape, each.dtype, each.device) for each in tensors], frame, hook_numbers

    def _graph(self, inputs: tuple[tuple[Any, ...], dict[str, Any]]) -> Graph:
        """Only a whole graph can keep tensors on their card, since PyTorch may have no kernels for it."""
        if any(map(place_of, flatten(inputs)[0])):
            with contextlib.suppress(NotImplementedError):
                return OnnxGraph(self._module, inputs, self._backend)
        return EngineGraph(self._module, inputs, self._backend)

    def capture(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Graph:
        with CAPTURING:
            graph, self._hooks = self._graph((arguments, keywords)), hooks(self._module)
            self._graphs = [(self._key(*flatten((arguments, keywords))), graph), *self._graphs[: _GRAPHS - 1]]
        return graph

    def forward(self, *arguments: Any, **keywords: Any) -> Any:
        tensors, frame = flatten((arguments, keywords))
        key = self._key(tensors, frame)
        for graph in [graph for known, graph in self._graphs if known == key and graph.takes(tensors)]:
            outputs, holds = graph.run(tensors)
            if holds:
                return graph.effects.apply(tensors, outputs)
        graph = self.capture(arguments, keywords)
        return graph.effects.apply(tensors, graph.run(tensors)[0])


def accelerate(module: nn.Module, example_inputs: Any, *, backend: str = "auto") -> nn.Module:
    """A module that computes what `module.eval()` does, on any GPU or the CPU, without gradients.

    `example_inputs` is a tensor, or a tuple of the arguments. The weights are copied. Arguments of other shapes, or
    that take another branch of an `if`, have the module captured again, with its weights of that time.

    Like the module, it writes into arguments, and stores what `forward` and the hooks store. Capturing changes neither the
    module nor the example.

    An operation that anywarp lacks stays in PyTorch.

    Raises NotImplementedError with what PyTorch could not capture or the side effect that stopped it, and RuntimeError if the captured graph is
    not the module.
    """
    accelerated = _Accelerated(module, backend)
    accelerated.capture(_arguments(example_inputs), {})
    return accelerated


def export(module: nn.Module, example_inputs: Any, path: str | os.PathLike[str]) -> None:
    """Writes the module as an ONNX file, after the same capture and check as in `accelerate`.

    Its inputs have the names of `forward`'s arguments, and its outputs are `output`, `output1` and so on. An
    argument `x` that the module writes into adds `x_after`, and tensors that it stores add `stored`, `stored1` and so on.
    If it branches on its data, a last one, `branches_hold`, is false for inputs that go another way than the example.
    """
    check_capturable(module)
    with tempfile.TemporaryDirectory(dir=os.path.dirname(os.path.abspath(path))) as folder, CAPTURING:
        graph = OnnxGraph(module, (_arguments(example_inputs), {}), "cpu")
        os.replace(shutil.copy(graph.path, folder), path)
