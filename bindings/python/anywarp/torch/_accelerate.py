"""Whole modules in anywarp's engine."""

from __future__ import annotations

import os
import shutil
import tempfile
import threading
from collections.abc import Callable
from typing import Any

from torch import nn

from ._graph import Graph, flatten, unflatten

# The graphs that are kept, each for its shapes and branches.
_GRAPHS = 4
# PyTorch's exporter has global state.
_CAPTURING = threading.Lock()


def _arguments(example_inputs: Any) -> tuple[Any, ...]:
    return tuple(example_inputs) if isinstance(example_inputs, (tuple, list)) else (example_inputs,)


class _Accelerated:
    def __init__(self, module: nn.Module, backend: str) -> None:
        self._module, self._backend = module, backend
        self._graphs: list[tuple[Any, Graph]] = []

    def __reduce__(self) -> tuple[Any, ...]:
        """The copy captures the module at its first call."""
        return _Accelerated, (self._module, self._backend)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        tensors, frame = flatten((arguments, keywords))
        key = ([(each.shape, each.dtype, each.device) for each in tensors], frame)
        for graph in [graph for known, graph in self._graphs if known == key]:
            results, holds = graph.run(tensors)
            if holds:
                return unflatten(results, graph.frame)
        with _CAPTURING:
            graph = Graph(self._module, (arguments, keywords), self._backend)
            self._graphs = [(key, graph), *self._graphs[: _GRAPHS - 1]]
        return unflatten(graph.run(tensors)[0], graph.frame)


def accelerate(module: nn.Module, example_inputs: Any, *, backend: str = "auto") -> Callable[..., Any]:
    """A function that computes what `module.eval()` does, on any GPU or the CPU, without gradients.

    `example_inputs` is a tensor, or a tuple of the arguments. The weights are copied. Arguments of other shapes, or
    that take another branch of an `if`, have the module captured again, with its weights of that time.

    Raises NotImplementedError with the operation that stopped it, and RuntimeError if the captured graph is not the module.
    """
    accelerated = _Accelerated(module, backend)
    accelerated(*_arguments(example_inputs))
    return accelerated


def export(module: nn.Module, example_inputs: Any, path: str | os.PathLike[str]) -> None:
    """Writes the graph that `accelerate` would run as an ONNX file, after the same check.

    Its inputs have the names of `forward`'s arguments, and its outputs are `output`, `output1` and so on. If the
    module branches on its data, a last one, `branches_hold`, is false for inputs that go another way than the example.
    """
    with tempfile.TemporaryDirectory(dir=os.path.dirname(os.path.abspath(path))) as folder, _CAPTURING:
        graph = Graph(module, (_arguments(example_inputs), {}), "cpu")
        os.replace(shutil.copy(graph.path, folder), path)
