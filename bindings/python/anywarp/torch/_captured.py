"""The two forms of a captured module: a graph in the engine, and an ONNX file."""

from __future__ import annotations

import contextlib
import importlib.util
import inspect
import logging
import os
import shutil
import tempfile
import warnings
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from .._model import Model
from ._graph import Flat, Graph
from ._objects import ABSENT, write
from ._onnx_nodes import OPSET

# The output that says whether the inputs take the branches that were captured.
_HOLDS = "branches_hold"


@contextlib.contextmanager
def _exporting(module: nn.Module) -> Iterator[None]:
    """Quiets the exporter, and undoes what it patches in the class of all modules when its first strategy fails."""
    logger, members = logging.getLogger("torch.onnx"), dict(vars(nn.Module))
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    except Exception as error:
        raise NotImplementedError(f"PyTorch cannot capture {type(module).__name__}: {_cause(error)}") from error
    finally:
        logger.setLevel(level)
        for name in [name for name, member in vars(nn.Module).items() if members.get(name, ABSENT) is not member]:
            write(nn.Module, ("attribute", name), members.get(name, ABSENT))


def _cause(error: BaseException) -> str:
    """The exporter wraps what stopped it in pages of advice."""
    while error.__cause__ is not None:
        error = error.__cause__
    paragraph = str(error).strip().partition("\n\n")[0]
    return f"{type(error).__name__}: {paragraph[:600]}"


def _drop_constants(graph: Any, first: int, count: int) -> list[int]:
    """Takes those of some outputs away that no input reaches, such as the weight that weight_norm's hook stores."""
    reached = set(graph.inputs)
    for node in graph:
        has_graphs = any(each.type.name.startswith("GRAPH") for each in node.attributes.values())
        if has_graphs or not reached.isdisjoint(node.inputs):
            reached.update(node.outputs)
    constant = [index for index in range(count) if graph.outputs[first + index] not in reached]
    for index in reversed(constant):
        graph.outputs.pop(first + index)
    return constant


class EngineGraph(Graph):
    """It shares the lowering of the `torch.compile` backend."""

    def _capture(self, flat: Flat, tensors: Sequence[Tensor], arguments: tuple[Any, ...]) -> list[int]:
        from ._compile.executable import Executable
        from ._compile.frozen import frozen
        from ._compile.piece import Settings

        with _exporting(flat.module):
            module, results = frozen(flat, tensors)
        reached = set(module.graph.find_nodes(op="placeholder"))
        for node in module.graph.nodes:
            if not reached.isdisjoint(node.all_input_nodes):
                reached.add(node)
        first, count = self.effects.result_count + len(self.effects.written), len(self.effects.places())
        constant = [index for index in range(count) if results[first + index] not in reached]
        results = [node for index, node in enumerate(results) if index - first not in constant]
        module.graph.output_node().args = (tuple(results),)
        module.graph.eliminate_dead_code()
        self._executable = Executable(module, Settings(self.backend), len(results))
        return constant

    def run(self, tensors: Sequence[Tensor]) -> tuple[list[Tensor], bool]:
        outputs = self._executable(tensors)
        return (outputs[:-1], bool(outputs[-1])) if self.effects.ways else (outputs, True)


def _remove(folder: str, owner: int) -> None:
    """A forked child must leave it to its parent."""
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)


class OnnxGraph(Graph):
    """It is what `export` writes. It also runs on tensors that are on an NVIDIA card, and leaves its results there."""

    def __init__(self, module: nn.Module, inputs: tuple[tuple[Any, ...], dict[str, Any]], backend: str) -> None:
        if not all(map(importlib.util.find_spec, ["onnx", "onnxscript"])):
            raise ImportError(
                "exporting a module, or running it on CUDA tensors, needs onnx and onnxscript: pip install 'anywarp[accelerate]'"
            )
        # A process that this one forks opens the file again.
        self.path = os.path.join(tempfile.mkdtemp(prefix="anywarp-"), f"{type(module).__name__}.onnx")
        weakref.finalize(self, _remove, os.path.dirname(self.path), os.getpid())
        super().__init__(module, inputs, backend)

    def _capture(self, flat: Flat, tensors: Sequence[Tensor], arguments: tuple[Any, ...]) -> list[int]:
        effects, names = self.effects, _input_names(flat.module, arguments, len(tensors))
        outputs = [f"output{index or ''}" for index in range(effects.result_count)]
        outputs += [f"{names[index]}_after" for index in effects.written]
        places = effects.places()
        with _exporting(flat.module):
            program: Any = torch.onnx.export(
                flat,
                tuple(tensors),
                input_names=names,
                output_names=outputs
                + [f"stored{index or ''}" for index in range(len(places))]
                + [_HOLDS] * bool(effects.ways),
                opset_version=OPSET,
                dynamo=True,
                optimize=False,
                verbose=False,
            )
            for output, place in zip(program.model.graph.outputs[len(outputs) :], places):
                output.doc_string = place
            constant = _drop_constants(program.model.graph, len(outputs), len(places))
            program.optimize()
            program.save(self.path, external_data=False)
        self._model = Model(self.path, self.backend)
        return constant

    def run(self, tensors: Sequence[Tensor]) -> tuple[list[Tensor], bool]:
        results = self._model.run(dict(zip(self._model.inputs, tensors)))
        named = zip(self._model.outputs, self.kinds)
        outputs = [torch.as_tensor(results[name]).to(dtype).to(place) for name, (place, dtype) in named]
        return outputs, bool(results.get(_HOLDS, True))


def _input_names(module: nn.Module, arguments: tuple[Any, ...], count: int) -> list[str]:
    """Those of `forward`, if each argument is one tensor."""
    parameters = inspect.signature(module.forward).parameters.values()
    names = [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD][:count]
    is_plain = len(names) == len(arguments) == count and all(isinstance(each, Tensor) for each in arguments)
    return names if is_plain else [f"input{index}" for index in range(count)]
