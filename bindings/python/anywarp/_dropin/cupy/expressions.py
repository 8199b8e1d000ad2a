"""Turns C expressions into functions of the threads. Every kind of float is computed as a double."""

from __future__ import annotations

import operator
import re
from collections import ChainMap
from collections.abc import Callable
from typing import NamedTuple

import numpy

from .lanes import Argument, Holder, Lanes, Memory, Value, Variable
from .syntax import Node, Refusal

FLOATS = ("half", "float", "double")
# An operation has the later of its operands' types.
_RANKS = ("bool", "int", "unsigned", "long", "size_t", *FLOATS)


class Expression(NamedTuple):
    kind: str
    run: Callable[[Lanes], Value]
    sources: frozenset[Holder] = frozenset()
    # What a pointer points into. Its value is then the number of an element.
    memory: Memory | None = None


def _remainder(left: Value, right: Value) -> Value:
    if not numpy.all(right):
        raise Refusal("it divides by zero")
    return numpy.fmod(left, right)


def _truncated(value: Value) -> Value:
    """As a card does it: NaN becomes 0, and what is too large becomes the largest number."""
    return numpy.clip(numpy.nan_to_num(value), -(2.0**31), 2.0**31 - 1).astype(numpy.int64)


def _size(value: Value) -> Value:
    if numpy.any(value < 0):
        raise Refusal("it keeps a negative number in an unsigned long")
    return value


_ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
_INTEGER: dict[str, Callable[[Value, Value], Value]] = {
    **_ARITHMETIC,
    "/": lambda left, right: (left - _remainder(left, right)) // right,
    "%": _remainder,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "<<": numpy.left_shift,
    ">>": numpy.right_shift,
}
_COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}
# By name: the function, and its type if that is not its arguments'.
_FUNCTIONS: dict[str, tuple[numpy.ufunc, str | None]] = {
    **{name + end: (getattr(numpy, name), "double") for name in ("floor", "ceil", "fabs") for end in ("", "f")},
    **{name + end: (getattr(numpy, name), "double") for name in ("fmin", "fmax") for end in ("", "f")},
    **{name: (getattr(numpy, name), "bool") for name in ("isfinite", "isnan", "isinf")},
    "min": (numpy.fmin, None),
    "max": (numpy.fmax, None),
    "abs": (numpy.absolute, None),
}


def constant(kind: str, value: Value) -> Expression:
    return Expression(kind, lambda _: value)


def _applied(
    kind: str, function: Callable[..., Value], first: Expression, second: Expression | None = None
) -> Expression:
    """It keeps its last result, so what does not change in a loop is computed once."""
    run_first, run_second = first.run, second and second.run
    last_first = last_second = result = None

    def run(lanes: Lanes) -> Value:
        nonlocal last_first, last_second, result
        one, two = run_first(lanes), run_second and run_second(lanes)
        if one is not last_first or two is not last_second:
            last_first, last_second, result = one, two, function(one) if two is None else function(one, two)
        return result

    return Expression(kind, run, first.sources | (second or first).sources)


def _common(*operands: Expression) -> str:
    if any(each.kind not in _RANKS for each in operands):
        raise Refusal("it computes with what is not a number")
    return max("int", *(each.kind for each in operands), key=_RANKS.index)


def _number(text: str) -> Expression:
    whole = re.fullmatch(r"(0x[\da-f]+|0|[1-9]\d*)(u?)(l*)", text.lower())
    if whole and int(whole[1], 0) >= 2**63:
        raise Refusal(f"its number {text} is too large")
    if whole:
        return constant([["int", "unsigned"], ["long", "size_t"]][bool(whole[3])][bool(whole[2])], int(whole[1], 0))
    if not re.fullmatch(r"(?=.*[.e])[\d.]+(e[-+]?\d+)?f?", text.lower()):
        raise Refusal(f"anywarp does not read its number {text}")
    return constant("double", numpy.float64(text.rstrip("fF")))


class Expressions:
    def __init__(self) -> None:
        self.names: ChainMap[str, Expression] = ChainMap(
            {"true": constant("bool", True), "false": constant("bool", False)}
        )
        self.variables: dict[Expression, Variable] = {}
        # Those whose values are used for more than sums and products: to choose, to index, to round or to divide by.
        self.steering: set[Holder] = set()

    def declare(self, name: str, kind: str, memory: Memory | None = None) -> Variable:
        variable = Variable(kind)
        self.names[name] = Expression(kind, variable.get, frozenset([variable]), memory)
        self.variables[self.names[name]] = variable
        return variable

    def _steers(self, value: Expression) -> Expression:
        self.steering |= value.sources
        return value

    def converted(self, value: Expression, kind: str) -> Expression:
        if value.memory is not None and kind == "bool":
            return constant(kind, type(value.memory) is not Memory)
        if value.memory is not None and kind == f"{value.memory.kind}*":
            return value
        if kind not in _RANKS or value.kind not in _RANKS:
            raise Refusal(f"it converts {value.kind} to {kind}")
        if kind == value.kind or (kind in FLOATS and value.kind in FLOATS):
            return value._replace(kind=kind)
        if kind in FLOATS:
            return _applied(kind, lambda each: each * numpy.float64(1), value)
        if kind == "bool":
            return _applied(kind, lambda each: each != 0, self._steers(value))
        if value.kind in FLOATS:
            value = _applied("int", _truncated, self._steers(value))
        elif value.kind == "bool":
            value = _applied("int", lambda each: each * 1, value)
        if kind == "unsigned":
            return _applied(kind, lambda each: each & 0xFFFFFFFF, value)
        if kind == "int" and value.kind != "int":
            return _applied(kind, lambda each: ((each + 2**31) & 0xFFFFFFFF) - 2**31, value)
        return _applied(kind, _size, value) if kind == "size_t" else value._replace(kind=kind)

    def condition(self, node: Node) -> Expression:
        return self._steers(self.converted(self.of(node), "bool"))

    def of(self, node: Node) -> Expression:
        kind, text, parts = node
        if kind == "number":
            return _number(text)
        if kind == "name" and text in self.names:
            return self.names[text]
        if kind == "cast":
            value = self.of(parts[0])
            if value.memory is not None and value.memory.kind == "char":
                # Shared memory whose size the launch gives is declared as bytes, and then given its type.
                value.memory.kind = text.rstrip("*")
            return self.converted(value, text)._replace(kind=text)
        if kind == "index":
            return self._load(self._address(node))
        if kind == "unary":
            return self._unary(text, parts[0])
        if kind == "binary":
            return self._logical(text, *parts) if text in ("&&", "||") else self._binary(text, *map(self.of, parts))
        if kind == "choice":
            first, second = map(self.of, parts[1:])
            return self._choice(self.condition(parts[0]), first, second, _common(first, second))
        if kind == "comma":
            first, second = map(self.of, parts)
            return second._replace(run=lambda lanes: (first.run(lanes), second.run(lanes))[1])
        if kind == "assign":
            return self._assignment(text, parts[0], self.of(parts[1]))
        if kind == "call":
            return self._call(text, parts)
        raise Refusal(f"it uses {text}, which anywarp does not know" if text else "an expression is missing in it")

    def _address(self, node: Node) -> Expression:
        if node.kind != "index":
            raise Refusal("it takes the address of a variable")
        return self._binary("+", *map(self.of, node.parts))

    def _memory(self, address: Expression, *, is_written: bool) -> Memory:
        memory = address.memory
        if memory is None or memory.kind not in (*FLOATS, "int"):
            raise Refusal("it indexes what is not an array of floats or integers")
        if isinstance(memory, Argument):
            memory.is_written |= is_written
            memory.is_read |= not is_written
        self._steers(address)
        return memory

    def _load(self, address: Expression) -> Expression:
        memory, at = self._memory(address, is_written=False), address.run
        return Expression(memory.kind, lambda lanes: memory.load(lanes, at(lanes)), frozenset([memory]))

    def _write(self, address: Expression, value: Expression, how: str) -> Expression:
        memory = self._memory(address, is_written=True)
        memory.sources |= value.sources
        at, run = address.run, self.converted(value, memory.kind).run
        if how == "store":
            return Expression("void", lambda lanes: memory.store(lanes, at(lanes), run(lanes)))
        return Expression("void", lambda lanes: memory.add(lanes, at(lanes), run(lanes), how == "atomic"))

    def _unary(self, sign: str, node: Node) -> Expression:
        if sign == "&":
            return self._address(node)
        if sign == "!":
            return _applied("bool", numpy.logical_not, self.condition(node))
        return self._binary(sign, constant("int", 0), self.of(node))

    def _binary(self, sign: str, left: Expression, right: Expression) -> Expression:
        if left.memory is not None and left.memory.kind != "char" and sign in "+-" and _common(right) not in FLOATS:
            moved = _applied(left.kind, _ARITHMETIC[sign], left, self.converted(right, "long"))
            return moved._replace(memory=left.memory)
        if left.kind == right.kind == "bool" and sign in "&|":
            return _applied("bool", _INTEGER[sign], left, right)
        kind = _common(left, right)
        left, right = self.converted(left, kind), self.converted(right, kind)
        if sign in _COMPARISONS:
            return self._steers(_applied("bool", _COMPARISONS[sign], left, right))
        if kind in FLOATS and sign not in _ARITHMETIC:
            raise Refusal(f"it applies {sign} to a float")
        function = (_ARITHMETIC if kind in FLOATS else _INTEGER)[sign]
        result = _applied(kind, function, left, self._steers(right) if sign == "/" else right)
        return self.converted(result._replace(kind="long"), kind) if kind in ("unsigned", "size_t") else result

    def _logical(self, sign: str, left: Node, right: Node) -> Expression:
        first, second = self.condition(left), self.condition(right)
        if _is_plain(right):
            return _applied("bool", operator.and_ if sign == "&&" else operator.or_, first, second)
        if sign == "&&":
            return self._choice(first, second, constant("bool", False), "bool")
        return self._choice(first, constant("bool", True), second, "bool")

    def _choice(self, condition: Expression, first: Expression, second: Expression, kind: str) -> Expression:
        run_first, run_second = self.converted(first, kind).run, self.converted(second, kind).run

        def run(lanes: Lanes) -> Value:
            holds = condition.run(lanes)
            these, those = lanes.where(holds), lanes.where(numpy.logical_not(holds))
            if these is None or those is None:
                return (run_second if these is None else run_first)(lanes)
            result = Variable(kind)
            result.start(lanes, False if kind == "bool" else 0.0 if kind in FLOATS else 0)
            result.set(these, run_first(these))
            result.set(those, run_second(those))
            return result.get(lanes)

        return Expression(kind, run, first.sources | second.sources)

    def _assignment(self, sign: str, target: Node, value: Expression) -> Expression:
        if target.kind == "index":
            address = self._address(target)
            if sign in ("+", "-"):
                return self._write(
                    address, self._binary(sign, constant("int", 0), value) if sign == "-" else value, "add"
                )
            if sign and not all(map(_is_plain, target.parts)):
                raise Refusal(f"it applies {sign}= at an index that is not simple")
            return self._write(address, self._binary(sign, self._load(address), value) if sign else value, "store")
        old = self.of(target)
        new = self.converted(self._binary(sign, old, value) if sign else value, old.kind)
        if old not in self.variables or new.memory is not old.memory:
            raise Refusal("it assigns to what is not a variable, or points a pointer at another array")
        variable = self.variables[old]
        variable.sources |= new.sources

        def run(lanes: Lanes) -> Value:
            result = new.run(lanes)
            variable.set(lanes, result)
            return result

        return new._replace(run=run)

    def _call(self, name: str, nodes: tuple[Node, ...]) -> Expression:
        values = [self.of(node) for node in nodes]
        signature = name, len(values)
        if name in _FUNCTIONS and len(values) == _FUNCTIONS[name][0].nin:
            function, kind = _FUNCTIONS[name]
            common = "double" if kind else _common(*values)
            return self._steers(_applied(kind or common, function, *(self.converted(each, common) for each in values)))
        if signature in (("fma", 3), ("fmaf", 3)):
            product = self._binary("*", self.converted(values[0], "double"), values[1])
            return self._binary("+", product, values[2])
        if signature in (("__half2float", 1), ("__float2half", 1)):
            return self.converted(values[0], "double")
        if signature == ("__ldg", 1):
            return self._load(values[0])
        if signature == ("atomicAdd", 2):
            return self._write(values[0], values[1], "atomic")
        if signature in (("__syncthreads", 0), ("__syncwarp", 0)):
            return constant("void", None)
        if signature == ("assert", 1):
            return _applied("void", _check, self.condition(nodes[0]))
        raise Refusal(f"it calls {name}, which none of those do")


def _check(holds: Value) -> None:
    if not numpy.all(holds):
        raise Refusal("an assertion in it fails")


def _is_plain(node: Node) -> bool:
    """Whether it can be evaluated needlessly, with no effect and no fault."""
    is_risky = node.kind in ("index", "assign", "call") or node.text in ("/", "%")
    return not is_risky and all(map(_is_plain, node.parts))
