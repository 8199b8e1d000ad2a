"""ONNX models."""

from __future__ import annotations

import os
import zlib
from collections.abc import Mapping
from typing import Any

import numpy
from numpy.typing import NDArray

from . import _native
from ._arrays import on_host, packed, place_of
from ._devices import PerProcess, device
from ._dlpack import Place
from ._weights import located, relocated


class Model(PerProcess[_native.Model]):
    """An ONNX model, by its path or as "hf:OWNER/REPO/FILE". With a `precision` of "f16", a GPU stores it in half.

    Threads may share it. A pickle holds the file's path, and fails to run if the model there has changed.
    """

    _checksums: list[int] | None = None
    _precision = "f32"
    _name: str | None = None

    def __init__(self, path: str | os.PathLike[str], backend: str = "auto", precision: str = "f32") -> None:
        self._name, self._path = located(path, may_be_checkpoint=False)
        self._backend, self._precision = backend, precision
        # A wrong file or backend shows now.
        _ = self._native

    def _make(self) -> _native.Model:
        self._path = relocated(self._name, self._path)
        native = _native.Model(device(self._backend), self._path, self._precision)
        checksums = sorted(map(_checksum, native.files()))
        if self._checksums not in (None, checksums):
            raise OSError(f"{self._path}: the model has changed since it was opened\n  help: make a new Model")
        self._checksums = checksums
        return native

    @property
    def inputs(self) -> list[str]:
        return self._native.inputs()

    @property
    def outputs(self) -> list[str]:
        return self._native.outputs()

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Takes every input by name, and gives every output as `float32`, `int64` or `bool`.

        The outputs are NumPy arrays, unless an input is on an NVIDIA card. They then stay on the first such input's card, as
        tensors if that input is one, and otherwise as `CudaArray`s.
        """
        if not isinstance(inputs, Mapping):
            raise TypeError(f"give a dict of arrays with the keys {self.inputs}, not {type(inputs).__name__}")
        place = next(filter(None, map(place_of, inputs.values())), None)
        results = self._on_card(inputs, place) if place is not None and place.serves(self._backend) else None
        if results is not None:
            return dict(zip(self.outputs, results))
        arrays = self._native.run([(name, _widened(on_host(value))) for name, value in inputs.items()])
        return {name: array if place is None else place.upload(array) for name, array in arrays}

    def _on_card(self, inputs: Mapping[str, Any], place: Place) -> list[Any] | None:
        def operand(name: str, value: Any) -> NDArray[Any] | _native.CudaView:
            view = place.view(value)
            if view is None or view.dtype == "float64" or native.is_read_on_host(name, view.shape):
                return _widened(on_host(value))
            return view

        native = self._native
        operands = [(name, operand(name, value)) for name, value in inputs.items()]
        outputs = place.attempt(self._backend, lambda card: native.plan_on(card, operands))
        if outputs is None:
            return None
        return place.compute(self._backend, outputs, lambda card, to: native.run_on(card, operands, to, place.stream))

    def __repr__(self) -> str:
        return f"Model({self._name or self._path!r}, backend={self._backend!r}, precision={self._precision!r})"


def _checksum(path: os.PathLike[str]) -> int:
    checksum = 0
    with open(path, "rb") as file:
        while block := file.read(1 << 20):
            checksum = zlib.crc32(block, checksum)
    return checksum


def _widened(array: NDArray[Any]) -> NDArray[Any]:
    if array.dtype.name == "uint64" and array.max(initial=0) >= 2**63:
        raise ValueError(f"the integer {array.max()} is too large")
    return packed(array, {"b": numpy.bool_, "i": numpy.int64, "u": numpy.int64}.get(array.dtype.kind, numpy.float32))
