"""The `correlation_package` of NVIDIA's PWC-Net. It has Caffe's window, and also a form along rows for stereo."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, pad

from .. import _operators
from .errors import ArgumentError
from .outputs import by_autograd, store_all


class Correlation(nn.Module):
    """With a `corr_multiply` other than 1, it takes absolute differences in place of products."""

    _has_rows = True

    def __init__(
        self,
        pad_size: int = 3,
        kernel_size: int = 3,
        max_displacement: int = 20,
        stride1: int = 1,
        stride2: int = 1,
        corr_multiply: int = 1,
    ) -> None:
        super().__init__()
        self.pad_size, self.kernel_size, self.max_displacement = pad_size, kernel_size, max_displacement
        self.stride1, self.stride2, self.corr_multiply = stride1, stride2, corr_multiply

    def reset_params(self) -> None:
        """It has none."""

    def forward(self, input1: Tensor, input2: Tensor) -> Tensor:
        if self._has_rows and self.corr_multiply == 1:
            sizes = self.pad_size, self.kernel_size, self.max_displacement, self.stride1, self.stride2
            return _operators.correlation(input1, input2, *sizes, window="caffe")
        self._check(input1, input2)
        return self._along_rows(input1, input2) if self.corr_multiply == 1 else self._differences(input1, input2)

    def _check(self, input1: Tensor, input2: Tensor) -> None:
        if input1.ndim != 4 or input1.shape != input2.shape:
            raise ArgumentError(
                f"correlation needs two [N, C, H, W] maps, but has {list(input1.shape)} and {list(input2.shape)}"
            )
        for name, least in {"pad_size": 0, "kernel_size": 1, "max_displacement": 0, "stride1": 1, "stride2": 1}.items():
            if getattr(self, name) < least:
                raise ArgumentError(f"{name} must be at least {least}, but is {getattr(self, name)}")
        if self.kernel_size % 2 == 0:
            raise ArgumentError(f"kernel_size must be odd, but is {self.kernel_size}")
        if input1.shape[3] + 2 * (self.pad_size - self.max_displacement) < self.kernel_size:
            raise ArgumentError(
                f"max_displacement={self.max_displacement} with pad_size={self.pad_size} "
                f"leaves nothing of {input1.shape[3]} columns"
            )

    def _along_rows(self, input1: Tensor, input2: Tensor) -> Tensor:
        reach, size, stride = self.max_displacement, self.kernel_size, self.stride1
        # The first window starts `reach` into the padded map, which has to be a whole number of strides.
        lead = -reach % stride
        maps = [pad(each, (self.pad_size + lead, self.pad_size)) for each in (input1, input2)]
        patch = 1, 2 * (reach // self.stride2) + 1
        sums = _operators.spatial_correlation(maps[0], maps[1], size, patch, stride, dilation_patch=(1, self.stride2))
        width = (input1.shape[3] + 2 * (self.pad_size - reach) - size) // stride + 1
        return sums[:, 0].narrow(3, (reach + lead) // stride, width) / (size * size * input1.shape[1])

    def _differences(self, input1: Tensor, input2: Tensor) -> Tensor:
        first, second = (pad(each, [self.pad_size] * (4 if self._has_rows else 2)) for each in (input1, input2))
        across, down = self.max_displacement, self.max_displacement * self._has_rows

        def shifts(reach: int) -> range:
            return range(reach % self.stride2, 2 * reach + 1, self.stride2)

        def crop(padded: Tensor, y: int, x: int) -> Tensor:
            return padded.narrow(2, y, padded.shape[2] - 2 * down).narrow(3, x, padded.shape[3] - 2 * across)

        centre = crop(first, down, across)
        means = [(centre - crop(second, y, x)).abs().mean(1) for y in shifts(down) for x in shifts(across)]
        return avg_pool2d(torch.stack(means, 1), self.kernel_size, self.stride1)


class Correlation1d(Correlation):
    _has_rows = False


class Modules:
    Correlation, Correlation1d = Correlation, Correlation1d


class Functions:
    correlation, correlation1d = Correlation, Correlation1d


# As in models that were pickled with the original.
Correlation.__module__ = Correlation1d.__module__ = "correlation_package.modules.corr"


class _Compiled:
    def __init__(self, layer: type[Correlation]) -> None:
        self._layer = layer

    def forward(self, input1: Tensor, input2: Tensor, rbot1: Tensor, rbot2: Tensor, output: Tensor, *sizes: int) -> int:
        with torch.no_grad():
            return store_all([output], [self._layer(*sizes)(input1, input2)])

    def backward(
        self,
        input1: Tensor,
        input2: Tensor,
        rbot1: Tensor,
        rbot2: Tensor,
        grad_output: Tensor,
        grad_input1: Tensor,
        grad_input2: Tensor,
        *sizes: int,
    ) -> int:
        return store_all([grad_input1, grad_input2], by_autograd(self._layer(*sizes), [input1, input2], grad_output))


class Extension:
    corr_cuda_forward, corr_cuda_backward = _Compiled(Correlation).forward, _Compiled(Correlation).backward
    corr1d_cuda_forward, corr1d_cuda_backward = _Compiled(Correlation1d).forward, _Compiled(Correlation1d).backward
