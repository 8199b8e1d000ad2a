"""Sums along axes, and what is made of them: statistics, softmax, matrix products and attention."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, Optional

import torch

from ..value import KINDS, Graph, Value
from .table import require, rule

Axes = Optional[Sequence[int]]
# Floats count exactly up to here.
EXACT = 1 << 24

rule("sum.dim_IntList")(lambda g, x, axes, *_: x.to(KINDS[g.result.dtype]).sum(axes))
rule("sum.default")(lambda g, x, *_: x.to(KINDS[g.result.dtype]).sum(None))
rule("mean.dim")(lambda g, x, axes, *_: x.to("F32").mean(axes))
rule("mean.default")(lambda g, x, *_: x.to("F32").mean(None))
rule("prod.dim_int")(lambda g, x, axis, *_: x.to(KINDS[g.result.dtype]).reduce("Product", axis))
rule("amax max.default")(lambda g, x, axes=None, *_: x.reduce("Max", axes))
rule("amin min.default")(lambda g, x, axes=None, *_: x.reduce("Min", axes))
rule("any.default any.dim")(lambda g, x, axes=None, *_: x.to("Bool").reduce("Max", axes))
rule("mm bmm")(lambda g, x, y: x @ y)


@rule("cumsum.default")
def _running_sum(g: Graph, x: Value, axis: int, *_: Any) -> Value:
    x = x.to(KINDS[g.result.dtype])
    return g.apply({"RunningSum": axis % x.ndim}, x, kind=x.kind) if x.ndim else x


@rule("addmm")
def _linear(g: Graph, bias: Value, x: Value, y: Value, beta: float, alpha: float) -> Value:
    return (x @ y) * alpha + bias * beta if beta else (x @ y) * alpha


def first_place(x: Value, best: Value, places: Value, axes: int | Sequence[int]) -> Value:
    """The least of the `places` at which `x` is `best`."""
    return x.graph.map("Select", x.map("Same", best), places, float(EXACT)).reduce("Min", axes)


def _extreme(reduction: str, g: Graph, x: Value, axis: int | None, *_: Any) -> list[Value]:
    x, axis = (x.reshape(-1), 0) if axis is None or not x.ndim else (x, axis % x.ndim)
    require(x.shape[axis] <= EXACT, f"for up to {EXACT} elements")
    places = g.constant(torch.arange(x.shape[axis], dtype=torch.float32)).reshape(-1, *[1] * (x.ndim - axis - 1))
    best = x.reduce(reduction, axis)
    return [best, first_place(x, best, places, axis)]


rule("max.dim")(functools.partial(_extreme, "Max"))
rule("min.dim")(functools.partial(_extreme, "Min"))
rule("argmax")(lambda *arguments: _extreme("Max", *arguments)[1])
rule("argmin")(lambda *arguments: _extreme("Min", *arguments)[1])


@rule("var_mean.correction")
def _variance_and_mean(g: Graph, x: Value, axes: Axes, correction: float | None, *_: Any) -> list[Value]:
    mean = x.mean(axes)
    centred, count = x - mean, x.shape.numel() // mean.shape.numel()
    return [(centred * centred).sum(axes) / max(count - (1 if correction is None else correction), 0), mean]


rule("var.correction")(lambda *arguments: _variance_and_mean(*arguments)[0])


@rule("linalg_vector_norm")
def _length(g: Graph, x: Value, order: float, axes: Axes, *_: Any) -> Value:
    require(order in (1, 2), "for the orders 1 and 2")
    return (x * x).sum(axes).map("Sqrt") if order == 2 else x.map("Abs").sum(axes)


def _softmax(x: Value, axis: int, *, may_be_masked: bool = False) -> tuple[Value, Value]:
    """With the logarithm of its denominator. A row that is all masked can give zeros, rather than NaN."""
    largest = x.reduce("Max", axis)
    if may_be_masked:
        largest = x.graph.map("Select", largest.map("Equal", -math.inf), 0.0, largest)
    powers = (x - largest).map("Exp")
    # Only such a row's sum is below 1.
    total = powers.sum(axis).map("Max", 1.0) if may_be_masked else powers.sum(axis)
    return powers / total, total.map("Log") + largest


rule("_softmax")(lambda g, x, axis, _: _softmax(x, axis)[0])
rule("_safe_softmax")(lambda g, x, axis, _: _softmax(x, axis, may_be_masked=True)[0])


@rule("_log_softmax")
def _log_softmax(g: Graph, x: Value, axis: int, *_: Any) -> Value:
    shifted = x - x.reduce("Max", axis)
    return shifted - shifted.map("Exp").sum(axis).map("Log")


def _scores(query: Value, key: Value, dropout: float, is_causal: bool, mask: Value | None, scale: float) -> Value:
    require(not dropout and query.shape[:2] == key.shape[:2], "without dropout, and with a key for each head")
    scores = (query * scale) @ key.swap()
    if is_causal:
        scores += query.graph.constant(torch.full(scores.shape[-2:], -math.inf, dtype=torch.float32).triu(1))
    return scores if mask is None else scores + mask


@rule("_scaled_dot_product_flash_attention_for_cpu")
def _attention(
    g: Graph, query: Value, key: Value, value: Value, dropout: float, is_causal: bool, mask: Value, scale: float | None
) -> list[Value]:
    scores = _scores(query, key, dropout, is_causal, mask, query.shape[-1] ** -0.5 if scale is None else scale)
    weights, logarithm = _softmax(scores, -1, may_be_masked=True)
    return [weights @ value, logarithm]


@rule("_scaled_dot_product_flash_attention_for_cpu_backward")
def _attention_gradients(
    g: Graph, given: Value, query: Value, key: Value, value: Value, output: Value, logarithm: Value, *options: Any
) -> list[Value]:
    dropout, is_causal, mask, scale = options
    scale = query.shape[-1] ** -0.5 if scale is None else scale
    weights = (_scores(query, key, dropout, is_causal, mask, scale) - logarithm.reshape(*logarithm.shape, 1)).map("Exp")
    of_scores = weights * (given @ value.swap() - (given * output).sum(-1))
    return [(of_scores @ key) * scale, (of_scores.swap() @ query) * scale, weights.swap() @ given]
