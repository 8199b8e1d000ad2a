"""Optical flow: estimating it, its files and its picture."""

from __future__ import annotations

import operator
import os
from collections.abc import Sequence
from typing import Any

import numpy
from numpy.typing import NDArray

from . import _native
from ._arrays import Floats, floats, on_host, packed
from ._devices import PerProcess, device
from ._weights import located, relocated


class Flow(PerProcess[_native.Flow]):
    """An estimator: the built-in one, or the network that `weights` gives.

    That is a name such as "neuflow2", which is downloaded once, a checkpoint, an ONNX file, or "hf:OWNER/REPO/FILE".
    `iterations` are those of a checkpoint's recurrent network. With a `precision` of "f16", a GPU stores the network in half.

    An ONNX model gets `(level / 255 * range - mean) / std`, and needs `range`. `flow_output` picks one of its outputs,
    and `flow_unit` is the motion in pixels that it means by 1.

    Threads may share it. A pickle holds the file's path, and fails to run if the weights there have changed.
    """

    _fingerprint: str | None = None
    _precision = "f32"
    _name: str | None = None
    _weights: str | None
    _onnx: _native._OnnxFlow = (None, (0.0,) * 3, (1.0,) * 3, False, None, None)

    def __init__(
        self,
        weights: str | os.PathLike[str] | None = None,
        iterations: int | None = None,
        backend: str = "auto",
        precision: str = "f32",
        *,
        range: float | None = None,
        mean: float | Sequence[float] = 0.0,
        std: float | Sequence[float] = 1.0,
        bgr: bool = False,
        flow_output: str | None = None,
        flow_unit: float | None = None,
    ) -> None:
        if iterations is not None and operator.index(iterations) < 1:
            raise ValueError(f"iterations must be at least 1, but is {iterations}")
        self._onnx = (range, _channels("mean", mean), _channels("std", std), bool(bgr), flow_output, flow_unit)
        self._name, self._weights = (None, None) if weights is None else located(weights, may_be_checkpoint=True)
        self._iterations, self._backend, self._precision = iterations, backend, precision
        # A wrong file or backend shows now.
        self._fingerprint = self._native.fingerprint()

    def _make(self) -> _native.Flow:
        self._weights = self._weights and relocated(self._name, self._weights)
        native = _native.Flow(device(self._backend), self._weights, self._iterations, self._precision, self._onnx)
        if self._fingerprint not in (None, native.fingerprint()):
            raise OSError(f"{self._weights}: the weights have changed since they were opened\n  help: make a new Flow")
        return native

    def __call__(self, frame1: Any, frame2: Any) -> Floats:
        """Where each pixel of `frame1` has moved to, as `[H, W, 2]` in pixels with x first.

        A frame is a path, or an array `[H, W, 3]` of RGB; grey and RGBA will do too. `uint8` runs to 255. Other types may
        have any gain and offset that the two frames share, and a few highlights.
        """
        first, second = (each if isinstance(each, (str, os.PathLike)) else _samples(each) for each in (frame1, frame2))
        return self._native.estimate(first, second)

    def __repr__(self) -> str:
        settings = f"iterations={self._iterations}, backend={self._backend!r}, precision={self._precision!r}"
        names = ("range", "mean", "std", "bgr", "flow_output", "flow_unit")
        given = (f", {name}={value!r}" for name, value, usual in zip(names, self._onnx, Flow._onnx) if value != usual)
        return f"Flow(weights={self._name or self._weights!r}, {settings}{''.join(given)})"


def _channels(name: str, values: float | Sequence[float]) -> tuple[float, ...]:
    numbers = numpy.asarray(values, dtype=float).ravel()
    if numbers.size not in (1, 3):
        raise ValueError(f"{name} needs one number or three, but has {numbers.size}")
    return tuple(numpy.broadcast_to(numbers, 3).tolist())


def _samples(frame: Any) -> NDArray[Any]:
    """`[H, W, C]` in the narrowest of the native half's four types that loses nothing."""
    array = on_host(frame)
    array = array[..., None] if array.ndim == 2 else array
    if array.dtype.kind == "b":
        return packed(array * numpy.uint8(255), numpy.uint8)
    if array.dtype.name in ("uint8", "uint16"):
        return packed(array, array.dtype.type)
    return packed(array, numpy.float32 if array.dtype.name == "float32" or array.itemsize < 4 else numpy.float64)


def read_flow(path: str | os.PathLike[str]) -> Floats:
    """`[H, W, 2]` from a `.flo`, KITTI PNG, `.pfm` or `.npy` file. Unknown motion is NaN or above 1e9."""
    return _native.read_flow(path)


def write_flow(path: str | os.PathLike[str], flow: Any) -> None:
    """The ending picks the format: `.flo`, `.kitti.png`, `.pfm`, `.npy`, or `.png` for the picture."""
    _native.write_flow(path, floats(flow))


def flow_to_rgb(flow: Any) -> NDArray[numpy.uint8]:
    """Middlebury's colours as `[H, W, 3]`: hue is direction, and saturation is the share of the largest motion."""
    return _native.colour_flow(floats(flow))
