"""For the launcher: teaches PyTorch's compiler what the launcher has changed, and what only old code does."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from torch._dynamo.exc import Unsupported
from torch._dynamo.variables import (
    AutogradFunctionVariable,
    ConstantVariable,
    TensorVariable,
    UnspecializedNNModuleVariable,
    UserDefinedClassVariable,
)

from ._without_cuda import is_fooled


def _wraps_a_drop_in(function: type) -> bool:
    members = vars(sys.modules.get(function.__module__, sys)).values()
    return any(isinstance(each, ModuleType) and getattr(each.__spec__, "origin", "") == "anywarp" for each in members)


def _end_graphs_at(kind: type, method: str, ends: Callable[[Any], bool]) -> None:
    """Inside a graph, a Function has no second derivative, and no gradient can be taken by a feature that a hook keeps."""
    trace = getattr(kind, method)

    def guarded(variable: Any, *arguments: Any, **keywords: Any) -> Any:
        if ends(variable):
            raise Unsupported("anywarp's launcher leaves this call to eager mode")
        return trace(variable, *arguments, **keywords)

    setattr(kind, method, guarded)


def teach(*, has_cuda: bool) -> None:
    construct = UserDefinedClassVariable.call_function

    def call_function(kind: Any, frame: Any, arguments: Any, keywords: Any) -> Any:
        """`Variable(x)` would otherwise end the graph."""
        options = [*arguments[1:], *keywords.values()]
        is_plain = all(isinstance(each, ConstantVariable) and not each.value for each in options)
        if (
            kind.value is torch.autograd.Variable
            and arguments
            and isinstance(arguments[0], TensorVariable)
            and is_plain
        ):
            return arguments[0].call_method(frame, "detach", [], {})
        return construct(kind, frame, arguments, keywords)

    setattr(UserDefinedClassVariable, "call_function", call_function)  # noqa: B010
    _end_graphs_at(AutogradFunctionVariable, "call_apply", lambda function: not _wraps_a_drop_in(function.fn_cls))
    _end_graphs_at(UnspecializedNNModuleVariable, "call_function", lambda module: bool(module.value._forward_hooks))
    if not has_cuda:
        setattr(TensorVariable, "method_attr_is_cuda", lambda _, frame: ConstantVariable.create(is_fooled(frame)))  # noqa: B010
    # The script's author never asked for the compiler's advice.
    warnings.filterwarnings("ignore", module=r"torch\._dynamo|torchvision\._meta")
