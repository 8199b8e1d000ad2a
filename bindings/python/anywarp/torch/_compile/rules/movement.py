"""Views, copies, joins and tensors of one value."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch

from ..value import KINDS, Graph, Value
from .table import VIEWS, rule


def _view(name: str, g: Graph, x: Value, *arguments: Any) -> Any:
    return x.view(lambda layout: getattr(torch.ops.aten, name.partition(".")[0])(layout, *arguments))


_STRIDED = "alias detach diagonal expand permute select slice split split_with_sizes squeeze t transpose unbind unfold"
for _name in [*_STRIDED.split(), "unsqueeze"]:
    rule(_name)(functools.partial(_view, _name))
    VIEWS.add(f"aten::{_name}")
rule("expand")(lambda g, x, *_: x.expand(g.result.shape))
rule("view.default _unsafe_view reshape")(lambda g, x, _: x.reshape(*g.result.shape))
VIEWS.update(["aten::view", "aten::_unsafe_view", "aten::reshape"])

rule("clone lift_fresh_copy")(lambda g, x, *_: x)
rule("copy")(lambda g, _, source, *__: source.expand(g.result.shape))
rule("flip")(lambda g, x, axes: x.flip(axes))
rule("full full_like")(lambda g, _, number, *__: g.full(g.result.shape, number, KINDS[g.result.dtype]))
rule("empty empty_permuted empty_strided")(lambda g, *_: g.full(g.result.shape, 0, KINDS[g.result.dtype]))


@rule("cat")
def _concatenated(g: Graph, parts: Sequence[Value], axis: int) -> Value:
    return g.concat([each.to(KINDS[g.result.dtype]) for each in parts], axis)


@rule("repeat")
def _repeated(g: Graph, x: Value, counts: Sequence[int]) -> Value:
    sides = [1] * (len(counts) - x.ndim) + list(x.shape)
    apart = x.reshape(*(each for side in sides for each in (1, side)))
    return apart.expand([each for pair in zip(counts, sides) for each in pair]).reshape(*g.result.shape)


@rule("constant_pad_nd")
def _padded(g: Graph, x: Value, amounts: Sequence[int], fill: float) -> Value:
    return x.pad({-1 - index: pair for index, pair in enumerate(zip(amounts[::2], amounts[1::2]))}, fill)


@rule("slice_scatter")
def _with_slice(g: Graph, x: Value, part: Value, axis: int, start: int | None, end: int | None, step: int) -> Value:
    side, part = x.shape[axis], part.to(x.kind)
    places = range(side)[start:end:step]
    if step == 1:
        return g.concat([x.narrow(axis, 0, places.start), part, x.narrow(axis, places.stop, side - places.stop)], axis)
    return g.concat([x, part], axis).pick(
        {axis: [side + places.index(at) if at in places else at for at in range(side)]}
    )


@rule("select_scatter")
def _with_row(g: Graph, x: Value, row: Value, axis: int, index: int) -> Value:
    index %= x.shape[axis]
    return _with_slice(g, x, row.view(lambda layout: layout.unsqueeze(axis)), axis, index, index + 1, 1)
