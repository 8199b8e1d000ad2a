"""For the launcher: teaches PyTorch's compiler what the launcher has changed, and what only old code does."""

from __future__ import annotations

import warnings
from typing import Any

import torch
from torch._dynamo.variables import ConstantVariable, TensorVariable, UserDefinedClassVariable

from ._without_cuda import is_fooled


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
    if not has_cuda:
        setattr(TensorVariable, "method_attr_is_cuda", lambda _, frame: ConstantVariable.create(is_fooled(frame)))  # noqa: B010
    # The script's author never asked for the compiler's advice.
    warnings.filterwarnings("ignore", module=r"torch\._dynamo|torchvision\._meta")
