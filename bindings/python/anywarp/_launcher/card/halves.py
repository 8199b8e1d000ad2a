"""Computes in float32 on tensors that are stored in 16 bits. The CPU's kernels for those are slow or missing, and refuse
the mixed types that autocast allows."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..eager import is_compiling
from ..notes import say_once

HALVES = (torch.float16, torch.bfloat16)

_PRODUCTS = """conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d convolution linear bilinear matmul
    __matmul__ mm bmm mv addmm addbmm baddbmm einsum tensordot scaled_dot_product_attention multi_head_attention_forward
    lstm gru rnn_tanh rnn_relu lstm_cell gru_cell grid_sample affine_grid prelu layer_norm group_norm
    inner multi_dot matrix_power cdist conv_tbc"""
# CUDA's autocast gives these in float32, since their results may not fit in 16 bits.
_UNBOUNDED = """__pow__ __rpow__ __rdiv__ __rtruediv__ pow exp expm1 log log2 log10 log1p cosh sinh tan acos asin erfinv
    reciprocal rsqrt sum prod cumsum cumprod logsumexp norm normalize renorm dist cdist pdist cosine_similarity softmax
    softmin log_softmax softplus layer_norm group_norm cross_entropy binary_cross_entropy_with_logits kl_div"""


def _functions(names: list[str]) -> tuple[Any, ...]:
    owners = torch, torch.nn.functional, torch.linalg, Tensor
    return tuple(getattr(owner, name) for owner in owners for name in names if hasattr(owner, name))


def heavy_functions() -> tuple[Any, ...]:
    return _functions(_PRODUCTS.split())


def unbounded_functions() -> tuple[Any, ...]:
    return _functions([*_UNBOUNDED.split(), *(name for name in dir(torch.nn.functional) if name.endswith("_loss"))])


def is_about_types(error: Exception) -> bool:
    return bool(re.search(r"Half|BFloat16|float16|mixed dtype", str(error)))


def is_cpu_cast_to_half() -> bool:
    """Whether the CPU's autocast is on with float16. These forms of the calls date from torch 2.4."""
    return (
        hasattr(torch, "get_autocast_dtype")
        and torch.is_autocast_enabled("cpu")
        and torch.get_autocast_dtype("cpu") is torch.float16
    )


def _was_written(given: Tensor, wide: Tensor) -> bool:
    """Batch normalisation writes its statistics without counting a new version, and inference mode counts none."""
    if given.requires_grad:
        return not wide.is_inference() and wide._version > 0
    return wide.requires_grad or wide.shape != given.shape or not torch.allclose(given.float(), wide, 0, 0, True)


def _widened(value: Any, pairs: list[tuple[Tensor, Tensor]]) -> Any:
    if type(value) in (list, tuple):
        return type(value)([_widened(each, pairs) for each in value])
    if not isinstance(value, Tensor) or not value.is_floating_point():
        return value
    pairs.append((value, value.float() if value.dtype in HALVES else value))
    return pairs[-1][1]


def _narrowed(value: Any, dtype: torch.dtype) -> Any:
    if isinstance(value, (list, tuple)):
        return type(value)([_narrowed(each, dtype) for each in value])
    return value.to(dtype) if isinstance(value, Tensor) and value.dtype is torch.float32 else value


def as_float32(function: Callable[..., Any], arguments: Any, keywords: dict[str, Any]) -> Any:
    return function(*_widened(arguments, []), **{name: _widened(each, []) for name, each in keywords.items()})


def in_float32(function: Callable[..., Any], arguments: Any, keywords: dict[str, Any], *, may_write: bool) -> Any:
    """The result has 16 bits if all the arguments have."""
    pairs: list[tuple[Tensor, Tensor]] = []
    result = function(*_widened(arguments, pairs), **{name: _widened(each, pairs) for name, each in keywords.items()})
    if not is_compiling():
        say_once("tensors of 16 bits keep their type, but are computed in float32")
    for given, wide in pairs if may_write else []:
        if given is not wide and _was_written(given, wide):
            given.copy_(wide)
        if result is wide:
            result = given
    dtype = pairs[0][0].dtype
    return _narrowed(result, dtype) if all(given.dtype is dtype for given, _ in pairs) else result
