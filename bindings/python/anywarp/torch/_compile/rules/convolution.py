"""Convolution, plain and transposed, with its gradients."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from ..value import Graph, Value
from .table import require, rule

Sizes = Sequence[int]


class _Slide(NamedTuple):
    """Down and across. A convolution in one dimension is of a single row."""

    stride: Sizes
    padding: Sizes
    dilation: Sizes
    groups: int

    @staticmethod
    def of(rank: int, stride: Sizes, padding: Sizes, dilation: Sizes, groups: int) -> _Slide:
        def pair(sizes: Sizes, neutral: int) -> Sizes:
            return [neutral, sizes[0]] if rank == 3 else [sizes[0], sizes[-1]]

        require(rank <= 4, "in one or two dimensions")
        return _Slide(pair(stride, 1), pair(padding, 0), pair(dilation, 1), groups)

    def _apply(self, x: Value, weight: Value, bias: Value | None, overhang: Sizes, transposed: bool) -> Value:
        bias = bias or x.graph.full([weight.shape[1] * self.groups if transposed else weight.shape[0]], 0)
        return x.graph.apply(
            {"Conv": {**self._asdict(), "overhang": overhang, "transposed": transposed}}, x, weight, bias
        )

    def gather(self, x: Value, weight: Value, bias: Value | None = None) -> Value:
        return self._apply(x, weight, bias, [0, 0], False)

    def spread(self, x: Value, weight: Value, size: Sizes, bias: Value | None = None) -> Value:
        """The transposed convolution, whose output has this height and width."""
        reach = [(side - 1) * step for side, step in zip(weight.shape[2:], self.dilation)]
        whole = [(x.shape[2 + a] - 1) * self.stride[a] + reach[a] + 1 - 2 * self.padding[a] for a in (0, 1)]
        if list(self.dilation) != [1, 1]:
            margins = [most - amount for most, amount in zip(reach, self.padding)]
            if list(self.stride) == [1, 1] and min(margins) >= 0 and whole == list(size):
                return self._replace(padding=margins).gather(x, _turned(weight, self.groups), bias)
            spaced = [
                [None if at % step else at // step for at in range(most + 1)]
                for most, step in zip(reach, self.dilation)
            ]
            weight = weight.pick({2: spaced[0], 3: spaced[1]})
        return self._replace(dilation=[1, 1])._apply(x, weight, bias, [whole[0] - size[0], whole[1] - size[1]], True)

    def of_weight(self, x: Value, given: Value, kernel: Sizes) -> Value:
        margins = [(side - 1) * step - amount for side, step, amount in zip(kernel, self.dilation, self.padding)]
        outputs, channels = given.shape[1] // self.groups, x.shape[1] // self.groups
        # The kernels are vectorised along the second operand's channels, of which a flow head has only two.
        if outputs < min(channels, 8) and list(self.stride) == [1, 1]:
            return _turned(self._replace(padding=margins)._products(given, x, kernel), self.groups)
        return self._products(x, given, kernel)

    def _products(self, x: Value, given: Value, kernel: Sizes) -> Value:
        padded = x.pad({2 + axis: (amount, amount) for axis, amount in enumerate(self.padding)})
        options = {"kernel": kernel, "stride": self.stride, "dilation": self.dilation, "groups": self.groups}
        return x.graph.apply({"WeightGradient": options}, padded, given)


def _turned(weight: Value, groups: int) -> Value:
    """With each group's inputs and outputs swapped, and the taps reversed."""
    turned = weight.reshape(groups, -1, *weight.shape[1:]).swap(1, 2).flip([3, 4])
    return turned.reshape(-1, *turned.shape[2:])


def _planar(x: Value) -> Value:
    return x.reshape(*x.shape[:2], -1, x.shape[-1])


@rule("convolution")
def _convolution(g: Graph, x: Value, weight: Value, bias: Value | None, *options: Any) -> Value:
    stride, padding, dilation, transposed, _, groups = options
    if x.ndim == 5 and not transposed:
        # The taps along the depth become channels, and each output's depth an image.
        slide = _Slide.of(4, stride[-2:], padding[-2:], dilation[-2:], groups)
        taps = x.pad({2: (padding[0], padding[0])}).windows(2, weight.shape[2], stride[0], dilation[0])
        images = taps.permute(0, 2, 1, 5, 3, 4).reshape(x.shape[0] * taps.shape[2], -1, *x.shape[3:])
        result = slide.gather(images, weight.reshape(weight.shape[0], -1, *weight.shape[3:]), bias)
        return result.reshape(x.shape[0], -1, *result.shape[1:]).swap(1, 2)
    slide, x, weight = _Slide.of(x.ndim, stride, padding, dilation, groups), _planar(x), _planar(weight)
    size = [1, *g.result.shape[2:]][-2:]
    return slide.spread(x, weight, size, bias) if transposed else slide.gather(x, weight, bias)


@rule("convolution_backward")
def _gradients(g: Graph, given: Value, x: Value, weight: Value, *options: Any) -> list[Value]:
    _, stride, padding, dilation, transposed, _, groups, _ = options
    slide = _Slide.of(x.ndim, stride, padding, dilation, groups)
    given, x, weight = _planar(given), _planar(x), _planar(weight)
    if transposed:
        of_input = slide.gather(given, weight).narrow(2, 0, x.shape[2]).narrow(3, 0, x.shape[3])
        of_weight = slide._products(given, x, weight.shape[2:])
    else:
        of_input, of_weight = slide.spread(given, weight, x.shape[2:]), slide.of_weight(x, given, weight.shape[2:])
    return [of_input, of_weight, given.sum([0, 2, 3])]
