"""Optical flow: estimating it, its files and its picture."""

from __future__ import annotations

import operator
import os
from typing import Any

import numpy
from numpy.typing import NDArray

from . import _native
from ._arrays import Floats, floats, on_host
from ._devices import PerProcess, device


class Flow(PerProcess[_native.Flow]):
    """An estimator: the built-in one, or the FlowNet2, PWC-Net or RAFT whose checkpoint is `weights`.

    `iterations` are RAFT's. Threads may share it. A pickle holds the checkpoint's path, and not its content.
    """

    def __init__(
        self, weights: str | os.PathLike[str] | None = None, iterations: int | None = None, backend: str = "auto"
    ) -> None:
        if iterations is not None and operator.index(iterations) < 1:
            raise ValueError(f"iterations must be at least 1, but is {iterations}")
        self._weights = None if weights is None else os.path.abspath(weights)
        self._iterations, self._backend = iterations, backend
        # A wrong file or backend shows now.
        _ = self._native

    def _make(self) -> _native.Flow:
        return _native.Flow(device(self._backend), self._weights, self._iterations)

    def __call__(self, frame1: Any, frame2: Any) -> Floats:
        """Where each pixel of `frame1` has moved to, as `[H, W, 2]` in pixels with x first.

        A frame is a path, or an array `[H, W, 3]` of RGB; grey and RGBA will do too. `uint16` runs to 65535, other integers
        to 255, and floats to 255 unless both frames are within 0 to 1.
        """
        given = [each if isinstance(each, (str, os.PathLike)) else on_host(each) for each in (frame1, frame2)]
        reals = [each for each in given if isinstance(each, numpy.ndarray) and each.dtype.kind == "f"]
        # Resizing overshoots a little.
        white = 1 if all(each.max(initial=0) < 1.5 for each in reals) else 255
        first, second = (_levels(each, white) if isinstance(each, numpy.ndarray) else each for each in given)
        return self._native.estimate(first, second)

    def __repr__(self) -> str:
        return f"Flow(weights={self._weights!r}, iterations={self._iterations}, backend={self._backend!r})"


def _levels(frame: NDArray[Any], white_of_floats: int) -> Floats:
    white = {"f": white_of_floats, "b": 1}.get(frame.dtype.kind, 65535 if frame.dtype.name == "uint16" else 255)
    low, high = frame.min(initial=0), frame.max(initial=0)
    if not -white / 2 <= low <= high <= 1.5 * white:
        raise ValueError(f"a frame has values from {low} to {high}; give levels from 0 to 255, or floats from 0 to 1")
    levels = floats(frame[..., None] if frame.ndim == 2 else frame)
    return levels if white == 255 else floats(levels * numpy.float32(255 / white))


def read_flow(path: str | os.PathLike[str]) -> Floats:
    """`[H, W, 2]` from a `.flo`, KITTI PNG, `.pfm` or `.npy` file. Unknown motion is NaN or above 1e9."""
    return _native.read_flow(path)


def write_flow(path: str | os.PathLike[str], flow: Any) -> None:
    """The ending picks the format: `.flo`, `.kitti.png`, `.pfm`, `.npy`, or `.png` for the picture."""
    _native.write_flow(path, floats(flow))


def flow_to_rgb(flow: Any) -> NDArray[numpy.uint8]:
    """Middlebury's colours as `[H, W, 3]`: hue is direction, and saturation is the share of the largest motion."""
    return _native.colour_flow(floats(flow))
