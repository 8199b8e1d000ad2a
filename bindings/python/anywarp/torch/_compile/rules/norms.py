"""Batch, instance, group and layer norm. PyTorch makes an instance norm into a batch norm of one image."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Optional

from ..value import Graph, Value
from .table import require, rule

Maybe = Optional[Value]


def _moments(x: Value, epsilon: float) -> list[Value]:
    """The mean and the inverse deviation along the last of three axes."""
    require(epsilon > 0, "for an epsilon above 0")
    return x.graph.results({"Moments": epsilon}, [x])


def _inverse_root(variance: Value, epsilon: float) -> Value:
    return (variance + epsilon).map("Sqrt").reciprocal()


def _scaled(x: Value, mean: Value, factor: Value, weight: Maybe, bias: Maybe) -> Value:
    """In one pass over `x`. All others have its rank, or else one value for each channel."""
    mean, factor = _by_channel(mean, x), _by_channel(factor, x)
    factor = factor if weight is None else factor * _by_channel(weight, x)
    if bias is None:
        return x.map("Normalise", mean, factor)
    return x.map("MultiplyAdd", factor, _by_channel(bias, x) - mean * factor)


def _by_channel(values: Value, x: Value) -> Value:
    return values if values.ndim == x.ndim else values.reshape(1, -1, *[1] * (x.ndim - 2))


@rule("_native_batch_norm_legit_no_training")
def _with_statistics(
    g: Graph, x: Value, weight: Maybe, bias: Maybe, mean: Value, variance: Value, _: float, epsilon: float
) -> list[Maybe]:
    return [_scaled(x, mean, _inverse_root(variance, epsilon), weight, bias), None, None]


def _of_batch(x: Value, weight: Maybe, bias: Maybe, epsilon: float) -> list[Value]:
    """The result, the mean, the inverse deviation and the variance."""
    means, factors = _moments(x.reshape(*x.shape[:2], -1), epsilon)
    mean, factor, widened = means, factors, (factors * factors).reciprocal()
    if x.shape[0] > 1:
        mean = means.mean(0)
        apart = means - mean
        widened = apart.map("MultiplyAdd", apart, widened).mean(0)
        factor = _inverse_root(widened, 0)
    mean, factor = mean.reshape(-1), factor.reshape(-1)
    return [_scaled(x, mean, factor, weight, bias), mean, factor, widened.reshape(-1) - epsilon]


@rule("_native_batch_norm_legit.no_stats")
def _without_statistics(g: Graph, x: Value, weight: Maybe, bias: Maybe, *options: Any) -> list[Value]:
    return _of_batch(x, weight, bias, options[-1])[:3]


@rule("_native_batch_norm_legit_functional")
def _batch_norm(
    g: Graph, x: Value, weight: Maybe, bias: Maybe, old_mean: Value, old_variance: Value, *options: Any
) -> list[Maybe]:
    is_training, momentum, epsilon = options
    if not is_training:
        return [*_with_statistics(g, x, weight, bias, old_mean, old_variance, 0, epsilon), old_mean, old_variance]
    result, mean, factor, variance = _of_batch(x, weight, bias, epsilon)
    count = x.shape.numel() // x.shape[1]
    new_variance = variance.map("Max", 0.0).map(
        "MultiplyAdd", momentum * count / (count - 1), old_variance * (1 - momentum)
    )
    return [result, mean, factor, mean.map("MultiplyAdd", momentum, old_mean * (1 - momentum)), new_variance]


@rule("native_batch_norm_backward")
def _batch_norm_gradients(
    g: Graph, given: Value, x: Value, weight: Maybe, old_mean: Value, old_variance: Value, *options: Any
) -> list[Value]:
    mean, factor, is_training, epsilon, _ = options
    if not is_training:
        mean, factor = old_mean, _inverse_root(old_variance, epsilon)
    mean, factor, axes = _by_channel(mean, x), _by_channel(factor, x), [0, *range(2, x.ndim)]
    gain, count = factor if weight is None else factor * _by_channel(weight, x), x.shape.numel() // x.shape[1]
    of_bias, of_weight = given.sum(axes), x.map("Normalise", mean, given).sum(axes) * factor
    if not is_training:
        return [given * gain, of_weight, of_bias]
    share = gain * (-1 / count)
    slope = of_weight * factor * share
    return [
        given.map("MultiplyAdd", gain, x.map("MultiplyAdd", slope, of_bias * share - mean * slope)),
        of_weight,
        of_bias,
    ]


@rule("native_group_norm")
def _group_norm(g: Graph, x: Value, weight: Maybe, bias: Maybe, *sizes: Any) -> list[Value]:
    batch, channels, _, groups, epsilon = sizes
    moments = _moments(x.reshape(batch, groups, -1), epsilon)
    mean, factor = (each.expand([batch, groups, channels // groups]).reshape(batch, channels, 1) for each in moments)
    return [_scaled(x.reshape(batch, channels, -1), mean, factor, weight, bias).reshape(*x.shape), *moments]


@rule("native_layer_norm")
def _layer_norm(g: Graph, x: Value, sides: Sequence[int], weight: Maybe, bias: Maybe, epsilon: float) -> list[Value]:
    rows = x.reshape(1, -1, math.prod(sides))
    mean, factor = _moments(rows, epsilon)
    result = rows.map("Normalise", mean, factor).reshape(*x.shape)
    if weight is not None or bias is not None:
        result = result.map("MultiplyAdd", weight or 1.0, bias or 0.0)
    return [result, *(each.reshape(*g.result[1].shape) for each in (mean, factor))]
