"""StyleGAN2's resampling, and its bias with an activation. The wrappers make both derivatives of these same calls."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from .._schema import operation
from ..torch._bridge import apply
from .errors import ArgumentError

_SELU_SCALE, _SELU_LIMIT = 1.0507009873554805, 1.7580993408473766


def _biased(input: Tensor, bias: Tensor, axis: int) -> Tensor:
    """An empty tensor means that there is none."""
    if bias.numel() == 0:
        return input
    if not 0 <= axis < input.ndim or bias.numel() != input.shape[axis]:
        raise ArgumentError(f"bias has {bias.numel()} values, which does not fit axis {axis} of {list(input.shape)}")
    return input + bias.to(input.dtype).reshape(-1, *[1] * (input.ndim - axis - 1))


def _like(input: Tensor, other: Tensor, name: str) -> Tensor:
    """An empty tensor stands for zeros."""
    if other.numel() and other.shape != input.shape:
        raise ArgumentError(f"{name} needs the input's shape {list(input.shape)}, but has {list(other.shape)}")
    return other if other.numel() else torch.zeros_like(input)


class FusedActivation:
    @staticmethod
    def fused_bias_act(
        input: Tensor, bias: Tensor, refer: Tensor, act: int, grad: int, alpha: float, scale: float
    ) -> Tensor:
        """`act` is 1 for none, or 3 for a leaky ReLU. `grad` counts derivatives, which take their sign from `refer`."""
        if act not in (1, 3) or grad not in (0, 1, 2):
            raise ArgumentError(f"act must be 1 or 3 and grad 0, 1 or 2, but they are {act} and {grad}")
        with torch.no_grad():
            x = _biased(input, bias, min(1, input.ndim - 1)).contiguous()
            if grad == 2:
                return torch.zeros_like(x)
            if act == 1:
                return x * scale
            if grad == 0:
                return functional.leaky_relu(x, alpha).mul_(scale)
            return torch.where(_like(x, refer, "refer") > 0, x, x * alpha).mul_(scale)


class _Activation(NamedTuple):
    """Each takes `alpha` last. The derivatives are in terms of the result, but those of swish in terms of the input."""

    value: Callable[[Tensor, float], Tensor]
    slope: Callable[[Tensor, float], Tensor | float]
    curvature: Callable[[Tensor, float], Tensor | float] = lambda y, _: 0.0


_SWISH = 9
_ACTIVATIONS = {
    1: _Activation(lambda x, _: x, lambda y, _: 1.0),
    2: _Activation(lambda x, _: x.relu(), lambda y, _: y > 0),
    3: _Activation(functional.leaky_relu, lambda y, alpha: torch.full_like(y, alpha).masked_fill_(y > 0, 1)),
    4: _Activation(lambda x, _: x.tanh(), lambda y, _: 1 - y * y, lambda y, _: 2 * y * (y * y - 1)),
    5: _Activation(lambda x, _: x.sigmoid(), lambda y, _: y * (1 - y), lambda y, _: y * (1 - y) * (1 - 2 * y)),
    6: _Activation(lambda x, _: functional.elu(x), lambda y, _: y.clamp(max=0) + 1, lambda y, _: (y + 1) * (y < 0)),
    7: _Activation(
        lambda x, _: functional.selu(x),
        lambda y, _: (y + _SELU_LIMIT).masked_fill_(y >= 0, _SELU_SCALE),
        lambda y, _: (y + _SELU_LIMIT) * (y < 0),
    ),
    8: _Activation(
        lambda x, _: functional.softplus(x), lambda y, _: -(-y).expm1(), lambda y, _: -(-y).exp() * (-y).expm1()
    ),
    _SWISH: _Activation(
        lambda x, _: functional.silu(x),
        lambda x, _: x.sigmoid() * (1 + x * (-x).sigmoid()),
        lambda x, _: x.sigmoid() * (-x).sigmoid() * (2 - x * (x / 2).tanh()),
    ),
}


class BiasActivation:
    @staticmethod
    def bias_act(
        input: Tensor,
        bias: Tensor,
        xref: Tensor,
        yref: Tensor,
        dy: Tensor,
        grad: int,
        dim: int,
        act: int,
        alpha: float,
        gain: float,
        clamp: float,
    ) -> Tensor:
        """With a `grad` of 1 or 2, `input` is multiplied by that derivative, at the forward pass's `xref` and `yref`."""
        if act not in _ACTIVATIONS or grad not in (0, 1, 2):
            raise ArgumentError(f"act must be from 1 to 9 and grad 0, 1 or 2, but they are {act} and {grad}")
        activation = _ACTIVATIONS[act]
        with torch.no_grad():
            if grad == 0:
                result = activation.value(_biased(input, bias, dim), alpha) * gain
                return result.clamp_(-clamp, clamp) if clamp >= 0 else result
            if act == _SWISH:
                place = _biased(_like(input, xref, "xref"), bias, dim)
                result = activation.value(place, alpha) * gain
            else:
                result = _like(input, yref, "yref")
                place = result / (gain or 1)
            found = input * (activation.slope if grad == 1 else activation.curvature)(place, alpha) * gain
            if dy.numel():
                found *= _like(input, dy, "dy")
            return found.masked_fill_(result.abs() >= clamp, 0) if clamp >= 0 else found


def _resample(
    input: Tensor,
    kernel: Tensor,
    up_x: int,
    up_y: int,
    down_x: int,
    down_y: int,
    pad_x0: int,
    pad_x1: int,
    pad_y0: int,
    pad_y1: int,
) -> Tensor:
    op = operation(
        "upfirdn2d", up=(up_y, up_x), down=(down_y, down_x), pad_before=(pad_y0, pad_x0), pad_after=(pad_y1, pad_x1)
    )
    return apply(op, [input, kernel])


class UpFirDn:
    @staticmethod
    def upfirdn2d(input: Tensor, kernel: Tensor, *sizes: Any, **named: int) -> Tensor:
        """Channels are last. NVIDIA's form, which is also mmcv 2's, has them second, and ends with `flip` and `gain`."""
        if input.ndim != 4 or kernel.ndim != 2:
            raise ArgumentError(
                f"upfirdn2d needs an input of 4 axes and a kernel of 2, but has {list(input.shape)} and {list(kernel.shape)}"
            )
        with torch.no_grad():
            if len(sizes) == 10:
                *steps, flip, gain = sizes
                kernel = kernel.to(torch.promote_types(input.dtype, kernel.dtype)) * gain
                return _resample(input, kernel.flip(0, 1) if flip else kernel, *steps)
            return _resample(input.permute(0, 3, 1, 2), kernel, *sizes, **named).permute(0, 2, 3, 1).contiguous()
