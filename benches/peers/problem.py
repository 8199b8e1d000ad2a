"""What a peer is given, and what it gives back."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import numpy

Array: TypeAlias = numpy.ndarray
# Computes a case once, from host memory to something that `numpy.asarray` reads as NCHW.
Call = Callable[[], object]
# A peer's ways to compute one case, by name. Each is made when it is needed, as a network's takes gigabytes.
Formulations = Iterator[tuple[str, Call]]

# The largest displacement and its step, which the tensors do not tell.
WINDOWS = {"correlation-flownetc": (20, 2), "correlation-pwc": (4, 1)}


class BenchmarkError(Exception):
    """Ends the run: there is nothing valid to time."""


@dataclass(frozen=True)
class Problem:
    """One case, with anywarp's own inputs and output."""

    case: str
    inputs: list[Array]
    output: Array
    weights: Path | None
    device: str
    threads: int
    folder: Path

    def positions(self) -> Array:
        """Where a resample case reads, in pixels: [2, H, W], x then y."""
        flow = self.inputs[1][0]
        return flow + numpy.indices(flow.shape[1:], numpy.float32)[::-1]

    def grid(self) -> Array:
        """The same for `grid_sample` with aligned corners: [1, H, W, 2], from -1 to 1."""
        height, width = self.output.shape[2:]
        grid = self.positions().transpose(1, 2, 0) / [(width - 1) / 2, (height - 1) / 2] - 1
        return numpy.ascontiguousarray(grid[None], numpy.float32)


def check(what: str, result: object, expected: Array, tolerance: float) -> float:
    """Gives the largest difference as a share of the largest expected value, and fails if that is beyond tolerance."""
    got = numpy.asarray(result)
    if (got.shape, got.dtype) != (expected.shape, expected.dtype):
        raise BenchmarkError(f"{what} gives {got.dtype} {got.shape}, and anywarp {expected.dtype} {expected.shape}")
    error = float(numpy.abs(got - expected).max() / numpy.abs(expected).max())
    if not error <= tolerance:
        raise BenchmarkError(f"{what} differs from anywarp by {error:.1e} of the largest value; {tolerance} is allowed")
    return error
