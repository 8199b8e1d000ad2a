"""A module as a checked graph in anywarp's engine, by way of PyTorch's ONNX exporter."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import inspect
import logging
import os
import tempfile
import warnings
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
        if getattr(func, "__name__", "") != "__bool__":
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
    modes, logger = {layer: layer.training for layer in module.modules()}, logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    module.eval()
    try:
        with torch.no_grad(), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logger.setLevel(level)
        for layer, training in modes.items():
            layer.training = training


def _another(tensor: Tensor, generator: torch.Generator) -> Tensor:
    """Other values, which stay valid as indices, boxes and masks do."""
    if not tensor.is_floating_point() or tensor.numel() == 0:
        return tensor.clone()
    noise = torch.rand(tensor.shape, generator=generator).to(tensor)
    return tensor * (1 - 0.3 * noise) if tensor.any() else noise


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
        self.folder = tempfile.TemporaryDirectory(prefix="anywarp-")
        self.path = os.path.join(self.folder.name, "model.onnx")
        self.inputs = _input_names(module, inputs[0], len(tensors))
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
                    input_names=self.inputs,
                    output_names=outputs,
                    opset_version=OPSET,
                    dynamo=True,
                    custom_translation_table={torch.ops.aten.resize.default: _resized},
                    external_data=False,
                    verbose=False,
                )
            except Exception as error:
                raise NotImplementedError(f"PyTorch cannot capture {type(module).__name__}: {_cause(error)}") from error
            self.model, generator = Model(self.path, backend), torch.Generator().manual_seed(0)
            second = [_another(each, generator) for each in tensors]
            results, holds = self.run(second)
            if not holds:
                second, results = [each.clone() for each in tensors], self.run(tensors)[0]
            self._check(results, flatten(flat.whole(second))[0])

    def run(self, tensors: Sequence[Tensor]) -> tuple[list[Tensor], bool]:
        """The results, and whether these inputs take the branches that were captured."""
        given = dict(zip(self.inputs, tensors))
        results = self.model.run({name: given[name] for name in self.model.inputs})
        named = zip(self.model.outputs, self.kinds)
        return [torch.from_numpy(results[name]).to(dtype).to(place) for name, (place, dtype) in named], bool(
            results.get(_HOLDS, True)
        )

    def _check(self, results: list[Tensor], expected: list[Tensor]) -> None:
        """What passes through NumPy or `.data` is captured as a constant, and is right only for the example."""
        for index, (result, wanted) in enumerate(zip(results, expected)):
            got, want = (torch.from_numpy(floats(each)).nan_to_num(0, 0, 0) for each in (result, wanted))
            tolerance = _TOLERANCE * (8 if wanted.dtype is torch.bfloat16 else 1)
            if got.shape != want.shape or (got - want).abs().sum() > tolerance * want.abs().sum() + 1e-7 * want.numel():
                raise RuntimeError(
                    f"on a second input, output {index} of the captured graph is not the module's. Is the module random, or does it "
                    "compute through NumPy, `.data` or a compiled extension?"
                )


def _input_names(module: nn.Module, arguments: tuple[Any, ...], count: int) -> list[str]:
    """Those of `forward`, if each argument is one tensor."""
    parameters = inspect.signature(module.forward).parameters.values()
    names = [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD][:count]
    is_plain = len(names) == len(arguments) == count and all(isinstance(each, Tensor) for each in arguments)
    return names if is_plain else [f"input{index}" for index in range(count)]
