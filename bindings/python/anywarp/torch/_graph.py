"""A module as a checked graph in anywarp's engine, by way of PyTorch's ONNX exporter."""

from __future__ import annotations

import contextlib
import enum
import functools
import importlib.util
import inspect
import logging
import numbers
import os
import shutil
import tempfile
import warnings
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from .._arrays import floats
from .._devices import device
from .._model import Model
from ._onnx_nodes import OPSET

# The output that says whether the inputs take the branches that were captured.
_HOLDS = "branches_hold"
# Arguments that become part of the graph. They must not be able to change.
_CONSTANTS = (type(None), numbers.Number, str, enum.Enum, torch.dtype, torch.device)
# The mean difference from the module's own result, as a share of its mean size. It is to catch a wrong graph, not rounding.
_TOLERANCE = 1e-2


def flatten(values: Any) -> tuple[list[Tensor], tuple[Any, list[Any]]]:
    """The tensors in nested tuples, lists and dicts, and all the rest."""
    from torch.utils._pytree import tree_flatten

    leaves, tree = tree_flatten(values)
    rest = [Tensor if isinstance(leaf, Tensor) else leaf for leaf in leaves]
    return [leaf for leaf in leaves if isinstance(leaf, Tensor)], (tree, rest)


def unflatten(tensors: Sequence[Tensor], frame: tuple[Any, list[Any]]) -> Any:
    from torch.utils._pytree import tree_unflatten

    (tree, rest), remaining = frame, iter(tensors)
    return tree_unflatten([next(remaining) if leaf is Tensor else leaf for leaf in rest], tree)


class _Branches(torch.overrides.TorchFunctionMode):
    """Notes which way each `if` on a tensor goes. Given those ways, it goes them again, and notes the conditions.

    `torch.export` refuses such code, which DCN's layers have just to warn of large offsets.
    """

    def __init__(self, ways: Sequence[bool] = ()) -> None:
        super().__init__()
        self.ways = list(ways)
        self.holding: list[Tensor] = []

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        # The exporter crashes on the first of these, and fails on the second if it is of a parameter.
        if name == "__get__" and getattr(getattr(func, "__self__", None), "__name__", "") == "data":
            return args[0].detach()
        if name == "type_as" and len(args) == 2:
            return args[0].to(args[1])
        if name != "__bool__":
            return func(*args, **(kwargs or {}))
        if len(self.holding) == len(self.ways):
            self.ways.append(func(*args))
        way, condition = self.ways[len(self.holding)], args[0].reshape(()).bool()
        self.holding.append(condition if way else ~condition)
        return way


class _Flat(nn.Module):
    """A module as a function from tensors to tensors, along the branches that an example takes."""

    def __init__(self, module: nn.Module, example: Sequence[Tensor], frame: tuple[Any, list[Any]]) -> None:
        super().__init__()
        self.module, self.frame, self.training = module, frame, False
        branches = _Branches()
        with branches:
            results, frame = flatten(self.whole([each.clone() for each in example]))
        self.ways, self.results = branches.ways, (frame, [(each.device, each.dtype) for each in results])
        first = [each.clone() for each in results]
        self.whole(_others(example))
        if not _agree(flatten(self.whole([each.clone() for each in example]))[0], first, 1e-2 * _TOLERANCE):
            raise NotImplementedError(
                f"{type(module).__name__} gives another result when it is called again, so it is random or keeps state; "
                "pass the state or the noise as an argument"
            )

    def whole(self, tensors: Sequence[Tensor]) -> Any:
        arguments, keywords = unflatten(tensors, self.frame)
        return self.module(*arguments, **keywords)

    def forward(self, *tensors: Tensor) -> list[Tensor]:
        branches = _Branches(self.ways)
        with branches:
            results = flatten(self.whole(tensors))[0]
        return [*results, functools.reduce(torch.logical_and, branches.holding)] if self.ways else results


@contextlib.contextmanager
def _quiet_inference(module: nn.Module) -> Iterator[None]:
    """Whatever the module does to its attributes and buffers is undone."""
    attributes = [(each, dict(each)) for layer in module.modules() for each in (vars(layer), layer._buffers)]
    buffers, logger = [(each, each.clone()) for each in module.buffers()], logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    module.eval()
    try:
        with torch.no_grad(), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logger.setLevel(level)
        for now, before in attributes:
            now.clear()
            now.update(before)
        for buffer, values in buffers:
            if not torch.equal(buffer, values):
                buffer.detach().copy_(values)


def _others(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Other values, which stay valid as indices, boxes and masks do."""
    generator = torch.Generator().manual_seed(0)

    def other(tensor: Tensor) -> Tensor:
        noise = torch.rand(tensor.shape, generator=generator).to(tensor)
        return tensor * (1 - 0.3 * noise) if tensor.any() else noise

    return [other(each) if each.is_floating_point() else each.clone() for each in tensors]


def _agree(results: Sequence[Tensor], expected: Sequence[Tensor], tolerance: float) -> bool:
    def agrees(result: Tensor, wanted: Tensor) -> bool:
        got, want = (torch.from_numpy(floats(each)).nan_to_num(0, 0, 0) for each in (result, wanted))
        allowed = tolerance * (8 if wanted.dtype is torch.bfloat16 else 1) * want.abs().sum() + 1e-7 * want.numel()
        return got.shape == want.shape and bool((got - want).abs().sum() <= allowed)

    return len(results) == len(expected) and all(map(agrees, results, expected))


def _remove(folder: str, owner: int) -> None:
    """A forked child must leave it to its parent."""
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)


def _resized(self: Any, size: Sequence[int], memory_format: str = "") -> Any:
    """The drop-in modules resize an empty tensor and then overwrite it, for which the exporter has no rule."""
    opset18 = importlib.import_module("onnxscript").opset18
    if tuple(self.shape) != (0,):
        raise NotImplementedError("resize_ of a tensor that has elements")
    return opset18.Expand(
        opset18.Cast(opset18.Constant(value_float=0.0), to=self.dtype), opset18.Constant(value_ints=size)
    )


def _cause(error: BaseException) -> str:
    """The exporter wraps what stopped it in pages of advice."""
    while error.__cause__ is not None:
        error = error.__cause__
    return f"{type(error).__name__}: {str(error).strip().split(os.linesep * 2)[0][:600]}"


class Graph:
    """A module at one set of input shapes, captured and checked."""

    def __init__(self, module: nn.Module, inputs: tuple[tuple[Any, ...], dict[str, Any]], backend: str) -> None:
        if not isinstance(module, nn.Module):
            raise TypeError(f"expected a torch.nn.Module, but got {type(module).__name__}")
        if not all(map(importlib.util.find_spec, ["onnx", "onnxscript", "torch.onnx.ops"])):
            raise ImportError(
                "capturing a module needs torch 2.8, onnx and onnxscript: pip install 'anywarp[accelerate]'"
            )
        device(backend)
        tensors, frame = flatten(inputs)
        # A process that this one forks opens the file again.
        self.path = os.path.join(tempfile.mkdtemp(prefix="anywarp-"), f"{type(module).__name__}.onnx")
        weakref.finalize(self, _remove, os.path.dirname(self.path), os.getpid())
        for leaf in frame[1]:
            if leaf is not Tensor and not isinstance(leaf, _CONSTANTS):
                raise TypeError(f"an argument must be a tensor, a number, a string or None, not {type(leaf).__name__}")
        with _quiet_inference(module):
            flat = _Flat(module, tensors, frame)
            self.frame, self.kinds = flat.results
            if not self.kinds:
                raise NotImplementedError("the module gives no tensor, or none in tuples, lists and dicts")
            outputs = [f"output{index or ''}" for index in range(len(self.kinds))] + [_HOLDS] * bool(flat.ways)
            try:
                torch.onnx.export(
                    flat,
                    # Copies, since one tensor given twice would become one input.
                    tuple(each.detach().clone() for each in tensors),
                    self.path,
                    input_names=_input_names(module, inputs[0], len(tensors)),
                    output_names=outputs,
                    opset_version=OPSET,
                    dynamo=True,
                    custom_translation_table={torch.ops.aten.resize.default: _resized},
                    external_data=False,
                    verbose=False,
                )
            except Exception as error:
                raise NotImplementedError(f"PyTorch cannot capture {type(module).__name__}: {_cause(error)}") from error
            self.model, second = Model(self.path, backend), _others(tensors)
            results, holds = self.run(second)
            if not holds:
                second, results = [each.clone() for each in tensors], self.run(tensors)[0]
            # What passes through NumPy is captured as a constant, and is right only for the example.
            if not _agree(results, flatten(flat.whole(second))[0], _TOLERANCE):
                raise RuntimeError(
                    "on a second input, the captured graph's result is not the module's. Does the module compute through "
                    "NumPy or a compiled extension?"
                )

    def run(self, tensors: Sequence[Tensor]) -> tuple[list[Tensor], bool]:
        """The results, and whether these inputs take the branches that were captured."""
        # By position, since the exporter renames an input that is also an output.
        results = self.model.run(dict(zip(self.model.inputs, tensors)))
        named = zip(self.model.outputs, self.kinds)
        return [torch.from_numpy(results[name]).to(dtype).to(place) for name, (place, dtype) in named], bool(
            results.get(_HOLDS, True)
        )


def _input_names(module: nn.Module, arguments: tuple[Any, ...], count: int) -> list[str]:
    """Those of `forward`, if each argument is one tensor."""
    parameters = inspect.signature(module.forward).parameters.values()
    names = [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD][:count]
    is_plain = len(names) == len(arguments) == count and all(isinstance(each, Tensor) for each in arguments)
    return names if is_plain else [f"input{index}" for index in range(count)]
