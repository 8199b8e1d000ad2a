"""Teaches PyTorch's compiler what the launcher has changed, and what only old code does."""

from __future__ import annotations

import contextlib
import sys
import warnings
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch

from ..torch._backend import too_old
from . import align_corners
from .card import answers
from .card.tensors import CardType


def _place(frame: Any) -> tuple[str, int, dict[str, Any]]:
    """The line that the compiler is reading."""
    return frame.f_code.co_filename, frame.lineno, frame.f_globals


def _intercept_calls(kind: type, result: Callable[..., Any]) -> None:
    """`result` gets the called object, and may change the arguments in place. If it gives None, the call goes on."""
    trace = kind.call_function  # type: ignore[attr-defined]

    def call_function(variable: Any, frame: Any, arguments: Any, keywords: Any) -> Any:
        arguments, keywords = list(arguments), dict(keywords)
        found = result(getattr(variable, "value", None) or variable.fn, frame, arguments, keywords)
        return trace(variable, frame, arguments, keywords) if found is None else found

    setattr(kind, "call_function", call_function)  # noqa: B010


def teach_changes(*, has_cuda: bool) -> None:
    """The launcher's answers depend on who asks, and inside the compiler that is never the script."""
    if too_old():
        return
    # The private parts of a later torch may differ.
    with contextlib.suppress(ImportError, AttributeError):
        _teach_changes(has_cuda)


def _teach_changes(has_cuda: bool) -> None:
    from torch._dynamo import variables

    constant = variables.ConstantVariable.create

    def call(function: Any, frame: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        for name, position in align_corners.POSITIONS.items():
            if function is getattr(torch.nn.functional, name) and align_corners.is_left_out(
                name, arguments, keywords, lambda each: getattr(each.realize(), "value", each)
            ):
                del arguments[position:]
                keywords["align_corners"] = constant(align_corners.default_at(name, *_place(frame)))
        if function is answers.is_available:
            return constant(answers.has_card("is_available", *_place(frame)))
        if function is answers.device_count:
            return constant(int(answers.has_card("device_count", *_place(frame))))
        # The compiler would take the sizes in `FloatTensor(x.size())` for the values.
        is_type = function is torch.Tensor or isinstance(function, (CardType, type(torch.FloatTensor)))
        if is_type and len(arguments) == 1 and isinstance(arguments[0].realize(), variables.lists.SizeVariable):
            arguments[:] = arguments[0].items or arguments
        if isinstance(function, CardType):
            return variables.UserDefinedClassVariable(function.plain).call_function(frame, arguments, keywords)
        return None

    for kind in ("TorchInGraphFunction", "UserFunction", "SkipFunction", "UserDefinedClass"):
        _intercept_calls(getattr(variables, f"{kind}Variable"), call)
    if not has_cuda:
        _teach_card(variables)


def _teach_card(variables: ModuleType) -> None:
    """In a graph, every tensor counts as being on the card."""
    tensor, constant = variables.TensorVariable, variables.ConstantVariable.create
    tensor.method_attr_is_cuda = lambda _, frame: constant(answers.is_cuda_at(*_place(frame), is_moved=True))
    # The compiler would guard on the tensor that a Python method is bound to, which fails for `x.data.cuda()`.
    results: dict[str, Callable[[Any], Any]] = {
        "cuda": lambda variable: variable,
        "pin_memory": lambda variable: variable,
        "get_device": lambda _: constant(0),
    }
    for name in results:
        setattr(tensor, f"method_attr_{name}", lambda variable, _, name=name: variables.GetAttrVariable(variable, name))
    trace = tensor.call_method

    def call_method(variable: Any, frame: Any, name: str, arguments: Any, keywords: Any) -> Any:
        return results[name](variable) if name in results else trace(variable, frame, name, arguments, keywords)

    tensor.call_method = call_method


def _wraps_a_drop_in(function: Any) -> bool:
    members = vars(sys.modules.get(function.__module__, sys)).values()
    # A backward pass that applies another Function is there to be differentiated again.
    if "apply" in function.backward.__code__.co_names:
        return False
    return any(isinstance(each, ModuleType) and getattr(each.__spec__, "origin", "") == "anywarp" for each in members)


def _end_graphs_at(kind: type, method: str, ends: Callable[[Any], bool]) -> None:
    """Inside a graph, a Function has no second derivative, and no gradient can be taken by a feature that a hook keeps."""
    from torch._dynamo.exc import Unsupported

    trace = getattr(kind, method)

    def guarded(variable: Any, *arguments: Any, **keywords: Any) -> Any:
        if ends(variable):
            raise Unsupported("anywarp's launcher leaves this call to eager mode")
        return trace(variable, *arguments, **keywords)

    setattr(kind, method, guarded)


def teach_old_habits() -> None:
    """For the modules that the launcher itself compiles."""
    from torch._dynamo.variables import (
        AutogradFunctionVariable,
        ConstantVariable,
        TensorVariable,
        UnspecializedNNModuleVariable,
        UserDefinedClassVariable,
    )

    def construct(kind: Any, frame: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        """`Variable(x)` would otherwise end the graph."""
        options = [*arguments[1:], *keywords.values()]
        is_plain = all(isinstance(each, ConstantVariable) and not each.value for each in options)
        if kind is torch.autograd.Variable and arguments and isinstance(arguments[0], TensorVariable) and is_plain:
            return arguments[0].call_method(frame, "detach", [], {})
        return None

    _intercept_calls(UserDefinedClassVariable, construct)
    _end_graphs_at(AutogradFunctionVariable, "call_apply", lambda function: not _wraps_a_drop_in(function.fn_cls))
    _end_graphs_at(UnspecializedNNModuleVariable, "call_function", lambda module: bool(module.value._forward_hooks))
    # The script's author never asked for the compiler's advice.
    warnings.filterwarnings("ignore", module=r"torch\._dynamo|torchvision\._meta")
