"""Finds what a launch computes, by running some of its threads on made-up values and comparing with each known formula.

Only a flow field may steer a kernel. In every other tensor the results are then polynomials, and two polynomials that agree
on random values are the same. What remains to be sampled is the threads and the flow, which `sampling` does.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy
import torch
from torch import Tensor

from . import sampling
from .kernels import FAMILIES
from .kernels.known import Known, Reader
from .lanes import Integers, Value, Writes
from .program import Launch, Layout, Program
from .sampling import TRIAL, Sample
from .syntax import Refusal, parse

# Both sides are computed in doubles, from values near 1.
_TOLERANCE = 1e-9
# So many pixels are sent somewhere, so that each bound of each neighbour is met many times.
_FLOW_ELEMENTS = 4096


class Verdict(NamedTuple):
    known: Known
    # Places among the arguments.
    inputs: tuple[int, ...]
    output: int
    # Some kernels are launched once for each image.
    images: slice
    is_added: bool = False
    # Whether it leaves out places whose result is zero.
    has_gaps: bool = False
    skips_bad_flow: bool = True

    def run(self, arguments: Sequence[Tensor]) -> None:
        inputs = [arguments[place].detach()[self.images] for place in self.inputs]
        output = self.known.view(arguments[self.output].detach())[self.images]
        if not self.skips_bad_flow and not inputs[self.known.flow or 0].isfinite().all():
            raise Refusal(
                "its flow holds NaN or infinity, which this copy does not skip; apply torch.nan_to_num to the flow"
            )
        if self.has_gaps and output.any():
            raise Refusal("it writes only a part of its output; fill that with zeros first")
        (output.add_ if self.is_added else output.copy_)(self.known.run(*inputs))


def _address(strides: Sequence[int], trial: Value, *index: Value) -> Value:
    return sum((each * stride for each, stride in zip(index, strides)), trial * TRIAL)


def _is_close(found: Value, expected: Value) -> bool:
    return bool((abs(found - expected) <= _TOLERANCE).all())


def _at(writes: Writes, places: Integers) -> Value:
    """Zero where nothing was written."""
    if not len(writes.places):
        return numpy.zeros(places.shape)
    found = numpy.searchsorted(writes.places, places) % len(writes.places)
    return numpy.where(writes.places[found] == places, writes.values[found], 0)


class _Trial:
    """One run of a sample."""

    def __init__(
        self, program: Program, layouts: dict[int, Layout], output: int, sample: Sample, is_finite: bool
    ) -> None:
        self.sample, self._layouts, steering = sample, layouts, program.steering()
        self._contents: dict[int, Callable[[Value], Value]] = {
            place: sampling.flow(layout, is_finite=is_finite) if place in steering else sampling.noise(place)
            for place, layout in layouts.items()
        }
        for place, tensor in program.tensors.items():
            tensor.start(self._contents[place])
        program.run(sample.threads)
        self._writes = program.tensors[output].writes()

    def _reader(self, place: int, trial: Integers) -> Reader:
        return lambda *index: self._contents[place](_address(self._layouts[place].strides, trial, *index))

    def _expected(self, guess: Verdict, view: Tensor, elements: Integers) -> tuple[Integers, Value]:
        trial, n, c, y, x = elements
        n = n + (guess.images.start or 0)
        values = guess.known.formula(*(self._reader(place, trial) for place in guess.inputs), n, c, y, x)
        if not guess.known.is_scattered:
            return _address(view.stride(), trial, n, c, y, x) + view.storage_offset(), values
        places, group = numpy.unique(_address(view.stride(), trial, n, c, *values[:2]).ravel(), return_inverse=True)
        return places, numpy.bincount(group, values[2].ravel())

    def confirmed(self, guess: Verdict, view: Tensor) -> Verdict | None:
        writes, elements = self._writes, self.sample.elements
        if writes is None or (guess.known.is_scattered and not writes.is_added):
            return None
        # Most guesses are wrong, which a few elements show.
        few = [] if guess.known.is_scattered else [elements[:, :: elements.shape[1] // 13 + 1]]
        for some in (*few, elements):
            places, values = self._expected(guess, view, some)
            if not _is_close(_at(writes, places), values):
                return None
        is_expected = numpy.isin(writes.places, places)
        if not is_expected.all() and not (writes.is_added and _is_close(writes.values[~is_expected], 0)):
            return None
        has_gaps = not writes.is_added and len(writes.places) < len(places)
        return guess._replace(is_added=writes.is_added, has_gaps=has_gaps)


def _guesses(launch: Launch, layouts: dict[int, Layout], program: Program, output: int) -> Iterator[Verdict]:
    read, steering = [place for place, tensor in program.tensors.items() if tensor.is_read], program.steering()
    count = layouts[output].shape[0]
    numbers = [each for each in launch.arguments if isinstance(each, int) and 0 <= each < count and count > 1]
    orders = [order for length in (3, 2, 1) for order in itertools.permutations(read, length)]
    for images in [*(slice(number, number + 1) for number in numbers), slice(None)]:
        for inputs, family in itertools.product(orders, FAMILIES):
            for known in family([layouts[place].shape for place in inputs], layouts[output].shape):
                if steering == ([] if known.flow is None else [inputs[known.flow]]):
                    yield Verdict(known, inputs, output, images)


def _output(program: Program, layouts: dict[int, Layout]) -> int:
    written = [place for place, tensor in program.tensors.items() if tensor.is_written]
    if len(written) != 1:
        raise Refusal(f"it writes {len(written)} tensors, and each of those writes one")
    if program.tensors[written[0]].is_read:
        raise Refusal("it reads the tensor that it writes, which none of those do")
    if any(
        len(layouts[place].shape) != 4 for place, each in program.tensors.items() if each.is_read or each.is_written
    ):
        raise Refusal("not all its tensors have four axes")
    return written[0]


@lru_cache(maxsize=4096)
def recognise(source: str, name: str, launch: Launch) -> Verdict:
    try:
        return _recognise(source, name, launch)
    except RecursionError:
        raise Refusal("it is nested too deeply") from None
    except OverflowError:
        raise Refusal("a number in it is too large") from None


def _recognise(source: str, name: str, launch: Launch) -> Verdict:
    function = parse(source, name)
    program = Program(function, launch)
    layouts = {place: each for place, each in enumerate(launch.arguments) if isinstance(each, Layout)}
    output = _output(program, layouts)
    blank = torch.empty_strided(layouts[output].shape, layouts[output].strides, device="meta")
    by_shape: dict[tuple[int, ...], list[tuple[Verdict, Tensor]]] = {}
    for guess in _guesses(launch, layouts, program, output):
        view = guess.known.view(blank)
        by_shape.setdefault(tuple(view[guess.images].shape), []).append((guess, view))
    is_steered = bool(program.steering())
    for shape, guesses in by_shape.items():
        for sample in sampling.samples(launch, shape, function.numbers, _FLOW_ELEMENTS * is_steered):
            trial = _Trial(program, layouts, output, sample, is_finite=True)
            for guess, view in guesses:
                verdict = trial.confirmed(guess, view)
                if verdict and is_steered:
                    try:
                        skips = _Trial(program, layouts, output, sample, is_finite=False).confirmed(guess, view)
                    except Refusal:
                        skips = None
                    return verdict._replace(skips_bad_flow=skips is not None)
                if verdict:
                    return verdict
    raise Refusal(
        "it computes something else" if by_shape else "its tensors, or its use of their values, fit none of those"
    )
