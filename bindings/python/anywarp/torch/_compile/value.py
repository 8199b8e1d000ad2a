"""Tensors while their graph is being built."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Union

import numpy
import torch
from torch import Tensor

from ... import _native
from ..._arrays import on_host, packed

# What the engine computes each type in.
KINDS = {
    **dict.fromkeys([torch.float32, torch.float16, torch.bfloat16], "F32"),
    **dict.fromkeys([torch.int64, torch.int32, torch.uint8], "I64"),
    torch.bool: "Bool",
}
_NUMPY = {"F32": numpy.float32, "I64": numpy.int64, "Bool": numpy.bool_}

Operand = Union["Value", float, int, bool]


class Spec(NamedTuple):
    """A tensor without its values."""

    shape: torch.Size
    strides: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device

    @staticmethod
    def of(tensor: Tensor) -> Spec:
        return Spec(tensor.shape, tensor.stride(), tensor.dtype, tensor.device)

    def numel(self) -> int:
        return self.shape.numel()

    def order(self) -> list[int]:
        """Its axes as they lie in memory, slowest first."""
        return sorted(range(len(self.shape)), key=lambda axis: -self.strides[axis])


def inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


class Graph:
    """`src/import/instructions.rs` has the instructions."""

    def __init__(self) -> None:
        self.draft = _native.Draft()
        # The Spec of the node that is being lowered, or a list of them.
        self.result: Any = None
        self.constants: set[int] = set()
        self._numbers: dict[tuple[str, str], Value] = {}

    def results(self, instruction: Any, operands: Sequence[Value], kind: str = "F32") -> list[Value]:
        made = self.draft.apply(json.dumps(instruction), [each.dense() for each in operands])
        return [Value(self, term, torch.empty(shape, device="meta"), kind) for term, shape in made]

    def apply(self, instruction: Any, *operands: Value, kind: str = "F32") -> Value:
        return self.results(instruction, operands, kind)[0]

    def input(self, shape: Sequence[int], dtype: torch.dtype) -> Value:
        return self.apply({"Input": [shape, KINDS[dtype]]}, kind=KINDS[dtype])

    def constant(self, tensor: Tensor) -> Value:
        """What it repeats is not copied."""
        once = tensor[tuple(slice(None, None if stride else 1) for stride in tensor.stride())]
        return self._array(on_host(once), KINDS[tensor.dtype]).expand(tensor.shape)

    def _array(self, array: Any, kind: str) -> Value:
        array = packed(array, _NUMPY[kind])
        term = self.draft.constant(array)
        self.constants.add(term)
        return Value(self, term, torch.empty(array.shape, device="meta"), kind)

    def of_kind(self, operand: Operand, kind: str) -> Value:
        if isinstance(operand, Value):
            return operand.to(kind)
        if (repr(operand), kind) not in self._numbers:
            with numpy.errstate(over="ignore"):
                self._numbers[repr(operand), kind] = self._array(operand, kind)
        return self._numbers[repr(operand), kind]

    def full(self, shape: Sequence[int], number: float, kind: str = "F32") -> Value:
        return self.of_kind(number, kind).expand(shape)

    def map(self, function: Any, *operands: Operand) -> Value:
        """A function of corresponding elements, which are floats if any is one."""
        conditions = int(function == "Select")
        kinds = [each.kind if isinstance(each, Value) else _KIND_OF[type(each)] for each in operands[conditions:]]
        kind = next(each for each in ("F32", "I64", "Bool") if each in kinds)
        values = [self.of_kind(each, "Bool" if at < conditions else kind) for at, each in enumerate(operands)]
        kind = "Bool" if function in ("Equal", "Same", "Less", "LessOrEqual") else kind
        result = self.apply({"Map": function}, *(each.unrepeated() for each in values), kind=kind)
        return result.expand(numpy.broadcast_shapes(*(each.shape for each in values)))

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        parts = [each for each in parts if each.shape.numel()]
        return self.apply({"Concat": axis % parts[0].ndim}, *parts, kind=parts[0].kind)


_KIND_OF = {float: "F32", int: "I64", bool: "Bool"}


class Value:
    """A view of one of the builder's terms. It is copied only when a kernel needs it, so a chain of views is one copy."""

    def __init__(self, graph: Graph, term: int, layout: Tensor, kind: str) -> None:
        self.graph, self.term, self.kind, self.shape, self.ndim = graph, term, kind, layout.shape, layout.ndim
        self._layout = layout
        self._dense: int | None = None

    def dense(self) -> int:
        """A term with its elements in order."""
        if self._dense is None:
            self._dense = self._walked()
        return self._dense

    def _walked(self, flipped: Sequence[int] = ()) -> int:
        """A term with its elements in order, but backwards along some axes."""
        start, walk = int(self._layout.storage_offset()), list(zip(self.shape, self._layout.stride()))
        for axis in flipped:
            length, step = walk[axis]
            start, walk[axis] = start + (length - 1) * step, (length, -step)
        return self.graph.draft.apply(json.dumps({"Walk": [start, walk]}), [self.term])[0][0]

    def is_like(self, other: Value) -> bool:
        """Whether both are all of one term, in order."""
        size = self._layout.untyped_storage().nbytes()
        return self.term == other.term and all(
            each._layout.is_contiguous() and each._layout.nbytes == size for each in (self, other)
        )

    def view(self, change: Callable[[Tensor], Any]) -> Any:
        """`change` gives one view of a tensor, or several."""
        changed = change(self._layout)
        if isinstance(changed, Tensor):
            return Value(self.graph, self.term, changed, self.kind)
        return [Value(self.graph, self.term, each, self.kind) for each in changed]

    def _viewed(self, change: Callable[[Tensor], Tensor]) -> Value:
        return Value(self.graph, self.term, change(self._layout), self.kind)

    def reshape(self, *shape: int) -> Value:
        try:
            return self._viewed(lambda layout: layout.view(shape))
        except (RuntimeError, ValueError):
            return Value(self.graph, self.dense(), torch.empty(self.shape, device="meta").view(shape), self.kind)

    def permute(self, *order: int) -> Value:
        return self._viewed(lambda layout: layout.permute(order))

    def swap(self, first: int = -1, second: int = -2) -> Value:
        return self._viewed(lambda layout: layout.transpose(first, second))

    def expand(self, shape: Sequence[int]) -> Value:
        return self if self.shape == tuple(shape) else self._viewed(lambda layout: layout.expand(shape))

    def narrow(self, axis: int, start: int, length: int) -> Value:
        return self._viewed(lambda layout: layout.narrow(axis, start, length))

    def windows(self, axis: int, size: int, stride: int, dilation: int) -> Value:
        """The windows along an axis, whose taps become the last one."""
        return self._viewed(lambda layout: layout.unfold(axis, (size - 1) * dilation + 1, stride)[..., ::dilation])

    def unrepeated(self) -> Value:
        """With length 1 where it only repeats."""
        if all(self._layout.stride()):
            return self
        shape = [side if stride else 1 for side, stride in zip(self.shape, self._layout.stride())]
        return self._viewed(lambda layout: layout.as_strided(shape, layout.stride()))

    def flip(self, axes: Sequence[int]) -> Value:
        term = self._walked(axes if self.ndim else [])
        return Value(self.graph, term, torch.empty(self.shape, device="meta"), self.kind)

    def to(self, kind: str) -> Value:
        return self if kind == self.kind else self.cast(kind, kind)

    def cast(self, dtype: str, kind: str) -> Value:
        return self.graph.apply({"Cast": dtype}, self.unrepeated(), kind=kind).expand(self.shape)

    def map(self, function: Any, *others: Operand) -> Value:
        return self.graph.map(function, self, *others)

    def affine(self, scale: float, shift: float = -0.0) -> Value:
        # JSON has only finite numbers.
        if self.kind == "F32" and abs(scale) + abs(shift) < 1e38:
            return self if (scale, shift) == (1, 0) else self.map({"Affine": [scale, shift]})
        return self.map("MultiplyAdd", scale, shift if self.kind == "F32" else int(shift))

    def axes(self, axes: int | Sequence[int] | None) -> list[int]:
        """None, or an empty list, stands for all."""
        axes = [axes] if isinstance(axes, int) else axes or range(self.ndim)
        return sorted({axis % self.ndim for axis in axes}) if self.ndim else []

    def reduce(self, reduction: str, axes: int | Sequence[int] | None) -> Value:
        """Those axes are left with length 1."""
        return self.graph.apply({"Reduce": [self.axes(axes), reduction]}, self, kind=self.kind)

    def sum(self, axes: int | Sequence[int] | None) -> Value:
        return self.reduce("Sum", axes)

    def mean(self, axes: int | Sequence[int] | None) -> Value:
        total = self.sum(axes)
        return total / (self.shape.numel() // total.shape.numel())

    def pick(self, sources: dict[int, list[int | None]], fill: float = 0) -> Value:
        """Along each of some axes, where each element comes from. Those from None are `fill`."""
        axes = [[axis % self.ndim, each] for axis, each in sources.items()]
        return self.graph.apply({"Pick": axes}, self, self.graph.of_kind(fill, self.kind), kind=self.kind)

    def pad(self, amounts: dict[int, tuple[int, int]], fill: float = 0) -> Value:
        """Before and after each of some axes. A negative amount crops."""
        value, sources = self, {}
        for axis, (before, after) in amounts.items():
            side = self.shape[axis]
            if max(before, after) <= 0:
                value = value.narrow(axis, -before, side + before + after)
            else:
                sources[axis] = [at if 0 <= at < side else None for at in range(-before, side + after)]
        return value.pick(sources, fill) if sources else value

    def __add__(self, other: Operand) -> Value:
        return self.map("Add", other) if isinstance(other, Value) or self.kind != "F32" else self.affine(1.0, +other)

    def __sub__(self, other: Operand) -> Value:
        return self.map("Subtract", other) if isinstance(other, Value) else self + -other

    def __mul__(self, other: Operand) -> Value:
        return self.map("Multiply", other) if isinstance(other, Value) or self.kind != "F32" else self.affine(+other)

    def __truediv__(self, other: Operand) -> Value:
        return self.to("F32").map("Divide", other)

    def __matmul__(self, other: Value) -> Value:
        """A linear layer has its weight transposed, and it is often cheaper to transpose the rest."""
        turned, result = (other.swap(), self.swap()), self.shape.numel() // self.shape[-1] * other.shape[-1]
        if sum(each._copied() for each in turned) + result < self._copied() + other._copied():
            return self.graph.apply("MatMul", *turned, kind=self.kind).swap()
        return self.graph.apply("MatMul", self, other, kind=self.kind)

    def _copied(self) -> int:
        """The elements that each run would copy to put it in order."""
        return 0 if self._layout.is_contiguous() or self.term in self.graph.constants else self.shape.numel()

    def reciprocal(self) -> Value:
        return self.graph.map("Divide", 1.0, self)
