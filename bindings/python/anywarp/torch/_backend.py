"""The entry points of the `torch.compile` backend. They load it only when it is used, since it needs a recent torch."""

from __future__ import annotations

import types
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import torch

if TYPE_CHECKING:
    from ._compile.explain import Explanation

OLDEST = (2, 8)


def too_old() -> str | None:
    if tuple(int(number) for number in torch.__version__.split(".")[:2]) >= OLDEST:
        return None
    return f"compiling a model needs torch {OLDEST[0]}.{OLDEST[1]} or later, but this is {torch.__version__}"


def check_version() -> None:
    if message := too_old():
        raise ImportError(message)


def follow_eager_mode() -> None:
    """Turns off the compiler's shortcuts that change a result or a behaviour. They are settings of the whole process."""
    check_version()
    from torch._dynamo import config

    # A hook that is added later, NumPy's own random numbers, and a call while another thread compiles.
    settings = {"skip_nnmodule_hook_guards": False, "use_numpy_random_stream": True, "error_on_nested_fx_trace": False}
    for name, value in settings.items():
        setattr(config, name, value)


def with_own_cache(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    """PyTorch keeps what it has compiled with a function's code, and gives up after a few forms."""
    return types.FunctionType(function.__code__.replace(co_name=name), function.__globals__)


def backend(*graph: Any, **options: Any) -> Callable[..., Any]:
    """What `torch.compile(model, backend="anywarp")` calls."""
    from ._compile.backend import compile_graph

    return compile_graph(*graph, **options)


def explain(
    model: Callable[..., Any], /, *inputs: Any, options: Mapping[str, str] | None = None, **keywords: Any
) -> Explanation:
    """Compiles a copy of `model` with these `options`, calls it, and reports what ran where. Print the result.

    If the model is in training mode and gradients are enabled, that includes its backward pass.
    """
    follow_eager_mode()
    from ._compile import explain

    return explain.explain(model, inputs, keywords, options)
