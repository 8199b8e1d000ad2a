"""The operators as modules. Each takes its function's options, and `backend`."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from .. import _derived, _operators
from .._schema import SCHEMAS, Pair, Schema, pair


class _Layer(nn.Module):
    """Calls a function with those of the arguments that it takes, which become attributes."""

    def __init__(self, function: Callable[..., Tensor], arguments: dict[str, Any]) -> None:
        super().__init__()
        options = {name: arguments[name] for name in inspect.signature(function).parameters if name in arguments}
        self._function, self._options = function, list(options)
        self.__dict__.update(options)

    def _call(self, *inputs: Any, **more: Any) -> Tensor:
        return self._function(*inputs, **more, **{name: getattr(self, name) for name in self._options})

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in self._options)


class Correlation(_Layer):
    def __init__(
        self,
        pad_size: int | None = None,
        kernel_size: int = 1,
        max_displacement: int = 4,
        stride1: int = 1,
        stride2: int = 1,
        corr_multiply: int = 1,
        window: str = "nvidia",
        *,
        backend: str = "auto",
    ) -> None:
        super().__init__(_operators.correlation, locals())

    def forward(self, input1: Tensor, input2: Tensor) -> Tensor:
        return self._call(input1, input2)


class SpatialCorrelation(_Layer):
    def __init__(
        self,
        kernel_size: Pair = 1,
        patch_size: Pair = 1,
        stride: Pair = 1,
        padding: Pair = 0,
        dilation: Pair = 1,
        dilation_patch: Pair = 1,
        *,
        backend: str = "auto",
    ) -> None:
        super().__init__(_operators.spatial_correlation, locals())

    def forward(self, input1: Tensor, input2: Tensor) -> Tensor:
        return self._call(input1, input2)


class Resample2d(_Layer):
    def __init__(self, kernel_size: int = 1, bilinear: bool = True, *, backend: str = "auto") -> None:
        super().__init__(_operators.resample2d, locals())

    def forward(self, input: Tensor, flow: Tensor) -> Tensor:
        return self._call(input, flow)


class ChannelNorm(_Layer):
    def __init__(self, norm_deg: int = 2, *, backend: str = "auto") -> None:
        super().__init__(_operators.channelnorm, locals())

    def forward(self, input: Tensor) -> Tensor:
        return self._call(input)


class GridSample(_Layer):
    def __init__(
        self,
        mode: str = "bilinear",
        padding_mode: str = "zeros",
        align_corners: bool | None = None,
        *,
        backend: str = "auto",
    ) -> None:
        super().__init__(_operators.grid_sample, locals())

    def forward(self, input: Tensor, grid: Tensor) -> Tensor:
        return self._call(input, grid)


class RoIAlign(_Layer):
    def __init__(
        self,
        output_size: Pair,
        spatial_scale: float = 1.0,
        sampling_ratio: int = -1,
        aligned: bool = False,
        *,
        mode: str = "avg",
        backend: str = "auto",
    ) -> None:
        super().__init__(_operators.roi_align, locals())

    def forward(self, input: Tensor, rois: Any) -> Tensor:
        return self._call(input, rois)


class DeformAttention(_Layer):
    """The sampling alone, without Deformable DETR's projections."""

    def __init__(self, *, backend: str = "auto") -> None:
        super().__init__(_operators.ms_deform_attn, locals())

    def forward(
        self, value: Tensor, spatial_shapes: Any, sampling_locations: Tensor, attention_weights: Tensor
    ) -> Tensor:
        return self._call(value, spatial_shapes, sampling_locations, attention_weights)


class DeformConv2d(_Layer):
    """Has the arguments, the parameters and the initial distribution of torchvision's."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Pair,
        stride: Pair = 1,
        padding: Pair = 0,
        dilation: Pair = 1,
        groups: int = 1,
        bias: bool = True,
        *,
        backend: str = "auto",
    ) -> None:
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ValueError(f"{groups} groups must divide {in_channels} input and {out_channels} output channels")
        taps = {"stride": tuple(pair(stride)), "padding": tuple(pair(padding)), "dilation": tuple(pair(dilation))}
        super().__init__(_operators.deform_conv2d, {**taps, "backend": backend})
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size = tuple(pair(kernel_size))
        self.weight = nn.Parameter(torch.empty(out_channels, in_channels // groups, *self.kernel_size))
        self.register_parameter("bias", nn.Parameter(torch.empty(out_channels)) if bias else None)
        self.reset_parameters()

    def extra_repr(self) -> str:
        return (
            f"{self.in_channels}, {self.out_channels}, {self.kernel_size}, groups={self.groups}, {super().extra_repr()}"
        )

    def reset_parameters(self) -> None:
        bound = 1 / math.sqrt(self.weight[0].numel())
        for parameter in self.parameters(recurse=False):
            nn.init.uniform_(parameter, -bound, bound)

    def forward(self, input: Tensor, offset: Tensor, mask: Tensor | None = None) -> Tensor:
        return self._call(input, offset, self.weight, self.bias, mask=mask)


def _layer(schema: Schema) -> type[_Layer]:
    """It is made with the function's parameters, and called with its inputs."""
    function = _derived.FUNCTIONS[schema.name]
    listed = inspect.signature(function).parameters.values()
    options = inspect.Signature([each for each in listed if each.name not in schema.inputs])
    inputs = inspect.Signature([each for each in listed if each.name in schema.inputs])

    class Layer(_Layer):
        __doc__, __signature__ = function.__doc__, options

        def __init__(self, *arguments: Any, **keywords: Any) -> None:
            bound = options.bind(*arguments, **keywords)
            bound.apply_defaults()
            super().__init__(function, bound.arguments)

        def forward(self, *arguments: Any, **keywords: Any) -> Any:
            return self._call(**inputs.bind(*arguments, **keywords).arguments)

    Layer.__name__ = Layer.__qualname__ = schema.title
    return Layer


DERIVED = {SCHEMAS[name].title: _layer(SCHEMAS[name]) for name in _derived.FUNCTIONS}
