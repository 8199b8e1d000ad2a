"""A module as a checked graph in anywarp's engine, by way of PyTorch's ONNX exporter."""

from __future__ import annotations

import contextlib
import functools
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

from .._devices import device
from .._model import Model
from ._effects import TOLERANCE, Effects, agree
from ._objects import ABSENT, CONSTANTS, write
from ._onnx_nodes import OPSET
from ._state import State
from ._trial import Branches, Frame, flatten, memory, unflatten

# The output that says whether the inputs take the branches that were captured.
_HOLDS = "branches_hold"


def hooks(module: nn.Module) -> list[dict[int, Any]]:
    """The dicts that hold the hooks of a call."""
    everyones = [nn.modules.module._global_forward_pre_hooks, nn.modules.module._global_forward_hooks]
    return everyones + [each for layer in module.modules() for each in (layer._forward_pre_hooks, layer._forward_hooks)]


class _Flat(nn.Module):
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


@contextlib.contextmanager
def _exporting() -> Iterator[None]:
    """Quiets the exporter, and undoes what it patches in the class of all modules when its first strategy fails."""
    logger, members = logging.getLogger("torch.onnx"), dict(vars(nn.Module))
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logger.setLevel(level)
        for name in [name for name, member in vars(nn.Module).items() if members.get(name, ABSENT) is not member]:
            write(nn.Module, ("attribute", name), members.get(name, ABSENT))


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


def _remove(folder: str, owner: int) -> None:
    """A forked child must leave it to its parent."""
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)


def _cause(error: BaseException) -> str:
    """The exporter wraps what stopped it in pages of advice."""
    while error.__cause__ is not None:
        error = error.__cause__
    return f"{type(error).__name__}: {str(error).strip().split(os.linesep * 2)[0][:600]}"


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


def check_capturable(module: nn.Module) -> None:
    if not isinstance(module, nn.Module):
        raise TypeError(f"expected a torch.nn.Module, but got {type(module).__name__}")
    if not all(map(importlib.util.find_spec, ["onnx", "onnxscript", "torch.onnx.ops"])):
        raise ImportError(
            f"capturing a module needs torch 2.8 or later (this is {torch.__version__}), onnx and onnxscript: "
            "pip install 'anywarp[accelerate]'"
        )
    if any(map(nn.parameter.is_lazy, [*module.parameters(), *module.buffers()])):
        raise NotImplementedError(f"{type(module).__name__} has lazy layers without weights; call it once first")


class Graph:
    """A module at one set of input shapes, captured and checked."""

    def __init__(self, module: nn.Module, inputs: tuple[tuple[Any, ...], dict[str, Any]], backend: str) -> None:
        device(backend)
        tensors, frame = flatten(inputs)
        for leaf in frame[1]:
            if leaf is not Tensor and not isinstance(leaf, CONSTANTS):
                raise TypeError(f"an argument must be a tensor, a number, a string or None, not {type(leaf).__name__}")
        # A process that this one forks opens the file again.
        self.path = os.path.join(tempfile.mkdtemp(prefix="anywarp-"), f"{type(module).__name__}.onnx")
        weakref.finalize(self, _remove, os.path.dirname(self.path), os.getpid())
        with _inference(module) as state:
            tensors = [each.detach() for each in tensors]
            others = _others(tensors)
            self.effects = effects = Effects(module, tensors, others, frame, state)
            expected = [effects.outputs(trial) for trial in (0, 1)]
            constant = self._export(
                _Flat(module, frame, effects, state), tensors, _input_names(module, inputs[0], len(tensors))
            )
            effects.settle(constant, state)

        def computed(outputs: list[Tensor]) -> list[Tensor]:
            first = effects.result_count + len(effects.written)
            return [each for index, each in enumerate(outputs) if index - first not in constant]

        self.model, self._kinds = Model(self.path, backend), [(e.device, e.dtype) for e in computed(expected[0] or [])]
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

    def _export(self, flat: _Flat, tensors: Sequence[Tensor], names: list[str]) -> list[int]:
        """Writes the file, and gives the places of the stored tensors that it leaves out."""
        effects = self.effects
        outputs = [f"output{index or ''}" for index in range(effects.result_count)]
        outputs += [f"{names[index]}_after" for index in effects.written]
        places = [slot.name for slot, value in effects.stored.items() for _ in value.tensors]
        try:
            with _exporting():
                program: Any = torch.onnx.export(
                    flat,
                    # Copies, since one tensor given twice would become one input.
                    tuple(each.clone() for each in tensors),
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
        except Exception as error:
            raise NotImplementedError(
                f"PyTorch cannot capture {type(flat.module).__name__}: {_cause(error)}"
            ) from error
        return constant

    def takes(self, tensors: Sequence[Tensor]) -> bool:
        """Whether it holds for these strides."""
        return self._strides is None or self._strides == [each.stride() for each in tensors]

    def run(self, tensors: Sequence[Tensor]) -> tuple[list[Tensor], bool]:
        """The outputs, and whether these inputs take the branches that were captured."""
        results = self.model.run(dict(zip(self.model.inputs, tensors)))
        named = zip(self.model.outputs, self._kinds)
        return [_tensor(results[name]).to(dtype).to(place) for name, (place, dtype) in named], bool(
            results.get(_HOLDS, True)
        )


def _tensor(result: Any) -> Tensor:
    return result if isinstance(result, Tensor) else torch.from_numpy(result)


def _input_names(module: nn.Module, arguments: tuple[Any, ...], count: int) -> list[str]:
    """Those of `forward`, if each argument is one tensor."""
    parameters = inspect.signature(module.forward).parameters.values()
    names = [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD][:count]
    is_plain = len(names) == len(arguments) == count and all(isinstance(each, Tensor) for each in arguments)
    return names if is_plain else [f"input{index}" for index in range(count)]
