"""Functions of corresponding elements."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch

from ..value import KINDS, Graph, Operand, Value
from .table import require, rule


def _promoted(g: Graph, operand: Operand) -> Value:
    return g.of_kind(operand, KINDS[g.result.dtype])


def _arithmetic(names: str, function: Callable[..., Value]) -> None:
    """`function` gets its first operand in the result's type."""
    rule(names)(lambda g, x, *rest: function(_promoted(g, x), *rest))


def _plain(function: str) -> Callable[..., Value]:
    return lambda x, *others: x.map(function, *others)


for _name, _function in {
    "abs": "Abs",
    "floor": "Floor",
    "round.default": "Round",
    "sqrt": "Sqrt",
    "exp": "Exp",
    "log": "Log",
    "erf": "Erf",
    "sin": "Sin",
    "cos": "Cos",
    "sigmoid": "Sigmoid",
    "tanh": "Tanh",
    "maximum clamp_min": "Max",
    "minimum clamp_max": "Min",
    "fmod": "Remainder",
    "_prelu_kernel": "Prelu",
}.items():
    _arithmetic(_name, _plain(_function))


def _times(operand: Operand, factor: float) -> Operand:
    return operand if factor == 1 else operand * factor


def negation(x: Value) -> Value:
    return x.to("Bool").map("Equal", False)


_arithmetic("add.Tensor add.Scalar", lambda x, y, alpha: x + _times(y, alpha))
_arithmetic("sub.Tensor sub.Scalar", lambda x, y, alpha: x - _times(y, alpha))
_arithmetic("mul.Tensor mul.Scalar", lambda x, y: x.map("Min", y) if x.kind == "Bool" else x * y)
_arithmetic("div.Tensor div.Scalar", lambda x, y: x / y)
_arithmetic("neg", lambda x: x * -1)
_arithmetic("ceil", lambda x: (x * -1).map("Floor") * -1)
_arithmetic("reciprocal", Value.reciprocal)
_arithmetic("rsqrt", lambda x: x.map("Sqrt").reciprocal())
_arithmetic("log2", lambda x: x.map("Log") * (1 / math.log(2)))
_arithmetic("log10", lambda x: x.map("Log") * (1 / math.log(10)))
_arithmetic("tan", lambda x: x.map("Sin") / x.map("Cos"))
_arithmetic("relu", lambda x: x.map({"Leaky": 0.0}))
_arithmetic("leaky_relu", lambda x, slope: x.map({"Leaky": slope}))
_arithmetic("hardtanh", lambda x, low, high: x.map("Clip", low, high))
_arithmetic("leaky_relu_backward", lambda given, x, slope, _: given.map("LeakyGradient", x, slope))
_arithmetic("threshold_backward", lambda given, x, threshold: given.map("LeakyGradient", x - threshold, 0.0))
# PyTorch gives 0 for NaN.
_arithmetic("sign sgn", lambda x: x.graph.map("Select", x.map("Equal", x), x.map("Sign"), 0))

rule("eq.Tensor eq.Scalar")(lambda g, x, y: g.map("Equal", x, y))
rule("ne.Tensor ne.Scalar")(lambda g, x, y: negation(g.map("Equal", x, y)))
rule("lt.Tensor lt.Scalar")(lambda g, x, y: g.map("Less", x, y))
rule("le.Tensor le.Scalar")(lambda g, x, y: g.map("LessOrEqual", x, y))
rule("gt.Tensor gt.Scalar")(lambda g, x, y: g.map("Less", y, x))
rule("ge.Tensor ge.Scalar")(lambda g, x, y: g.map("LessOrEqual", y, x))
rule("isnan")(lambda g, x: negation(x.map("Equal", x)))
rule("isinf")(lambda g, x: x.to("F32").map("Abs").map("Equal", math.inf))
rule("where.self")(lambda g, condition, x, y: g.map("Select", condition, _promoted(g, x), _promoted(g, y)))


def _logical(name: str, function: Callable[..., Value]) -> None:
    def build(g: Graph, *operands: Operand) -> Value:
        require(g.result.dtype is torch.bool, "for booleans")
        return function(*(g.of_kind(each, "Bool") for each in operands))

    rule(f"logical_{name} bitwise_{name}")(build)


_logical("not", negation)
_logical("and", _plain("Min"))
_logical("or", _plain("Max"))
_logical("xor", lambda x, y: negation(x.map("Equal", y)))


@rule("_to_copy prims::convert_element_type")
def _converted(g: Graph, x: Value, *_: Any) -> Value:
    rounding = {torch.float16: "F16", torch.bfloat16: "Bf16"}.get(g.result.dtype)
    return x.to("F32").cast(rounding, "F32") if rounding else x


@rule("clamp")
def _clamp(g: Graph, x: Value, low: Operand | None, high: Operand | None) -> Value:
    x = _promoted(g, x)
    if low is not None and high is not None:
        return x.map("Clip", low, high)
    return x.map("Max", low) if low is not None else x.map("Min", high or 0)


@rule("pow.Tensor_Scalar pow.Tensor_Tensor pow.Scalar")
def _power(g: Graph, x: Operand, exponent: Operand) -> Value:
    x = _promoted(g, x)
    if exponent in (1, 2, 3):
        return x if exponent == 1 else x * x if exponent == 2 else x * x * x
    return x.map("Sqrt") if exponent == 0.5 else x.map("Power", exponent)


def _remainder(x: Value, y: Operand) -> tuple[Value, Value]:
    """With the sign of `x`, and where that is not the sign of `y`."""
    rest = x.map("Remainder", y)
    return rest, (rest.map("Sign") * x.graph.of_kind(y, x.kind).map("Sign")).map("Less", 0)


@rule("remainder")
def _floored_remainder(g: Graph, x: Operand, y: Operand) -> Value:
    rest, differs = _remainder(_promoted(g, x), y)
    return g.map("Select", differs, rest + y, rest)


@rule("div.Tensor_mode div.Scalar_mode")
def _quotient(g: Graph, x: Value, y: Operand, rounding: str | None) -> Value:
    x = _promoted(g, x)
    require(rounding is None or x.kind == "I64", "for integers")
    whole = x.map("Divide", y)
    return whole - _remainder(x, y)[1].to("I64") if rounding == "floor" else whole


@rule("log1p")
def _log1p(g: Graph, x: Value) -> Value:
    """The quotient makes up for what the sum rounds off."""
    x = x.to("F32")
    total = x + 1
    logarithm, kept = total.map("Log"), total - 1
    corrected = g.map("Select", kept.map("Equal", x), logarithm, logarithm * (x / kept))
    return g.map("Select", kept.map("Equal", 0.0), x, corrected)


@rule("gelu")
def _gelu(g: Graph, x: Value, approximate: str) -> Value:
    if approximate == "none":
        return x.map("Gelu")
    return x * (x * (x * x).affine(0.044715, 1) * math.sqrt(8 / math.pi)).map("Sigmoid")


@rule("elu")
def _elu(g: Graph, x: Value, alpha: float, scale: float, input_scale: float) -> Value:
    require(input_scale == 1, "without an input scale")
    return x.map("Elu", alpha, scale)


@rule("softplus")
def _softplus(g: Graph, x: Value, beta: float, threshold: float) -> Value:
    scaled = x * beta
    return g.map("Select", g.map("Less", threshold, scaled), x, scaled.map("Softplus") * (1 / beta))
