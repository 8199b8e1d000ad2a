"""Chooses the threads to try, and the values that they read."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Collection, Iterator
from functools import cache
from typing import NamedTuple

import numpy

from .lanes import Integers, Value
from .program import Launch, Layout, Threads

# A launch that is this small is run in full.
_FEW_THREADS, _FEW_ELEMENTS = 2048, 16384
# Otherwise, about so many threads are tried, or so many blocks if a block works together.
_THREADS, _BLOCKS = 512, 48
# The distance between the addresses of two trials.
TRIAL = 1 << 40


class Sample(NamedTuple):
    threads: Threads
    # Those that the threads are to deal with. There are rows for the trial, the image, the channel, y and x.
    elements: Integers


class Division(NamedTuple):
    """A way to divide four axes among threads."""

    # For each of the launch's x, y and z, the axes that it counts through, with the slowest first. A thread loops over the rest.
    axes: tuple[tuple[int, ...], ...]
    is_by_block: bool


def _divisions(launch: Launch, shape: tuple[int, ...], numbers: Collection[int]) -> list[Division]:
    """Those that fit the launch's size. Which is right shows when they are tried."""
    found: dict[Division, tuple[int, int]] = {}
    for order, looped in itertools.product([(0, 1, 2, 3), (0, 2, 3, 1)], [(), (1,), (0,), (0, 1)]):
        axes = tuple(axis for axis in order if axis not in looped and shape[axis] > 1)
        for first, second in itertools.combinations_with_replacement(range(len(axes) + 1), 2):
            x, y, z = axes[second:], axes[first:second], axes[:first]
            for groups in ((x, y, z), (x, z, y)):
                sizes = tuple(math.prod(shape[axis] for axis in group) for group in groups)
                spare = [grid - math.ceil(size / block) for size, grid, block in zip(sizes, launch.grid, launch.block)]
                if sizes == launch.grid:
                    found.setdefault(Division(groups, True), (0, 0))
                # A grid that is too small or far too large can be right if the kernel is told the count.
                if spare[1:] == [0, 0] and (spare[0] in (0, 1) or sizes[0] in numbers):
                    found.setdefault(Division(groups, False), (1 + (spare[0] not in (0, 1)), sizes[0] not in numbers))
    return sorted(found, key=found.__getitem__)


def _targets(shape: tuple[int, ...], count: int, numbers: Collection[int]) -> Integers:
    """The corners, places near the edges, places whose coordinate the kernel names, and others spread over each axis."""
    random = numpy.random.default_rng(0)
    corners = numpy.array(list(itertools.product(*[(0, size - 1) for size in shape]))).T
    named = [[each for each in numbers if each < size] for size in shape]
    rows = [
        [
            *random.choice([0, 1, 2, size - 3, size - 2, size - 1], count // 4) % size,
            *random.permutation(numpy.resize(values, max(map(len, named)))),
            *random.permutation(numpy.linspace(0, size, count, endpoint=False).astype("i8")),
        ]
        for size, values in zip(shape, named)
    ]
    return numpy.concatenate([corners, numpy.array(rows, "i8")], 1)


def _all(shape: Collection[int]) -> Integers:
    return numpy.indices(tuple(shape), "i8").reshape(len(shape), -1)


def _whole_blocks(blocks: Integers, launch: Launch) -> tuple[Integers, Integers]:
    threads = _all(launch.block)
    return blocks.repeat(threads.shape[1], 1), numpy.tile(threads, blocks.shape[1])


def _repeated(blocks: Integers, threads: Integers, elements: Integers, least: int) -> Sample:
    trials = numpy.arange(max(math.ceil(least / elements.shape[1]), 1))
    trials = trials[: max(16 * least // blocks.shape[1], 1)]
    chosen = Threads(
        numpy.tile(blocks, len(trials)), numpy.tile(threads, len(trials)), trials.repeat(blocks.shape[1]) * TRIAL
    )
    return Sample(chosen, numpy.vstack([trials.repeat(elements.shape[1]), numpy.tile(elements, len(trials))]))


def _sample(
    launch: Launch, shape: tuple[int, ...], division: Division, numbers: Collection[int], least: int
) -> Sample | None:
    """A unit is a thread or a block. It deals with the element of its number, and then goes on in steps of the grid."""
    block = numpy.array((1, 1, 1) if division.is_by_block else launch.block)[:, None]
    extents = numpy.array(launch.grid)[:, None] * block
    sizes = numpy.array([[math.prod(shape[axis] for axis in group)] for group in division.axes])
    looped = [1 if any(axis in group for group in division.axes) else size for axis, size in enumerate(shape)]
    rounds = math.ceil(sizes[0, 0] / extents[0, 0])
    each = rounds * math.prod(looped)
    if rounds > 4096:
        return None
    targets = _targets(shape, _BLOCKS if division.is_by_block else max(min(_THREADS, 65536 // each), 16), numbers)
    units = numpy.zeros((3, targets.shape[1]), "i8")
    for row, group in zip(units, division.axes):
        for axis in group:
            row[:] = row * shape[axis] + targets[axis]
    # Units past the last element must do nothing.
    spare = numpy.hstack([numpy.diagflat(sizes), numpy.diagflat(extents - 1), extents - 1])
    named = numpy.array([(number, 0, 0) for number in numbers]).T
    units = numpy.unique(numpy.hstack([units, spare, named]) % extents, axis=1)

    places = numpy.hstack([units + extents * [[step], [0], [0]] for step in range(rounds)])
    places = places[:, (places < sizes).all(0)]
    elements = numpy.zeros((4, places.shape[1]), "i8")
    for row, group in zip(places, division.axes):
        for axis in reversed(group):
            row, elements[axis] = numpy.divmod(row, shape[axis])
    elements = (elements[:, :, None] + _all(looped)[:, None]).reshape(4, -1)
    blocks, threads = _whole_blocks(units, launch) if division.is_by_block else numpy.divmod(units, block)
    return _repeated(blocks, threads, elements, least)


def samples(launch: Launch, shape: tuple[int, ...], numbers: Collection[int], least: int) -> Iterator[Sample]:
    """One for each way in which the launch may divide `shape`. Trials are added until there are `least` elements."""
    if math.prod(launch.grid + launch.block) <= _FEW_THREADS and math.prod(shape) <= _FEW_ELEMENTS:
        yield _repeated(*_whole_blocks(_all(launch.grid), launch), _all(shape), least)
        return
    counts = {*numbers, *(each for each in launch.arguments if isinstance(each, int))}
    near = sorted({0, *(number + step for number in numbers for step in (-1, 0, 1) if number + step > 0)})
    yield from filter(None, (_sample(launch, shape, each, near, least) for each in _divisions(launch, shape, counts)))


@cache
def _table() -> Value:
    """None is near 0, so every term of a sum counts."""
    random = numpy.random.default_rng(0)
    return random.uniform(0.5, 1.5, 1 << 16) * random.choice([-1, 1], 1 << 16)


def noise(seed: int) -> Callable[[Value], Value]:
    """A value for every address, by Fibonacci hashing."""
    table, factor = _table(), -0x61C8864680B583EB + (seed * 0x2545F4914F6CDD1E) % 2**62
    return lambda at: table.take(((at + (seed + 1)) * factor) >> 48)


def flow(layout: Layout, *, is_finite: bool) -> Callable[[Value], Value]:
    """It sends many pixels to the edges, some to whole positions, and others anywhere inside or outside the frame."""
    draws = [noise(seed) for seed in (101, 102, 103)]

    def content(at: Value) -> Value:
        rest, place = at % TRIAL, [0, 0, 0, 0]
        for axis in sorted(range(4), key=lambda axis: -layout.strides[axis]):
            if layout.shape[axis] > 1 and layout.strides[axis]:
                place[axis], rest = numpy.divmod(rest, layout.strides[axis])
        own = numpy.where(place[1], place[2], place[3])
        size = numpy.where(place[1], layout.shape[2], layout.shape[3])
        kind, grain, part = (abs(draw(at)) - 0.5 for draw in draws)
        ends = [own, own + 6 * part - 3, 4 * part - 2.5, size + 4 * part - 2.5, size * (6 * part - 2.5)]
        end = numpy.select([kind < limit for limit in (0.1, 0.25, 0.42, 0.59, 0.65)], ends, part * (size - 1))
        end = numpy.where(grain < 0.2, numpy.round(end) + (grain < 0.04) * numpy.sign(part - 0.5) * 2.0**-20, end)
        # These add up exactly, so the kernel and the formula round the same number.
        result = numpy.round((end - own) * 2.0**24) / 2.0**24
        odd = [grain > 0.95, grain > 0.9, grain > 0.85]
        return result if is_finite else numpy.select(odd, [numpy.nan, numpy.inf, -numpy.inf], result)

    return content
