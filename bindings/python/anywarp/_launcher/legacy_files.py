"""Repacks a checkpoint from before torch 1.6 as a zip file, the only form that recent versions read with `weights_only`.

The old form is five pickles (a magic number, a version, facts of the machine, the content and the storages' keys), and then
each storage's count of elements and its bytes. The content is the same in both, but for how it refers to a storage.
"""

from __future__ import annotations

import io
import pickle
import pickletools
import zipfile
from typing import Any, BinaryIO

_MAGIC = 0x1950A86A20F9469CFC6C
_ELEMENT_BYTES = {
    f"{kind}Storage": size
    for size, kinds in {
        1: "Bool Byte Char",
        2: "BFloat16 Half Short",
        4: "Float Int",
        8: "ComplexFloat Double Long",
        16: "ComplexDouble",
    }.items()
    for kind in kinds.split()
}


class _Inert:
    def __init__(self, *_: object) -> None:
        pass

    __setitem__ = __setstate__ = append = __init__


class _Reader(pickle.Unpickler):
    """Imports and calls nothing that the file names."""

    def __init__(self, file: BinaryIO) -> None:
        super().__init__(file, encoding="latin1")
        self.element_bytes: dict[str, int] = {}

    def find_class(self, module: str, name: str) -> type:
        return type(name, (_Inert,), {})

    def persistent_load(self, reference: Any) -> _Inert:
        tag, kind, key, _, _, view = reference
        if tag != "storage" or view is not None:
            raise ValueError("it holds a whole module, or a view of a storage")
        self.element_bytes[key] = _ELEMENT_BYTES[kind.__name__]
        return _Inert()


def _without_views(content: bytes) -> bytes:
    """A reference to a storage ends with a None, which the new form leaves out."""
    steps = [(step.name, at) for step, _, at in pickletools.genops(content) if "PUT" not in step.name]
    kept = bytearray(content)
    for (first, at), (second, _), (third, _) in reversed(list(zip(steps, steps[1:], steps[2:]))):
        if (first, second, third) == ("NONE", "TUPLE", "BINPERSID") and at is not None:
            del kept[at]
    return bytes(kept)


def _repack(file: BinaryIO, archive: zipfile.ZipFile) -> None:
    if _Reader(file).load() != _MAGIC:
        raise ValueError("it does not start as one")
    _, machine = _Reader(file).load(), _Reader(file).load()
    if not machine["little_endian"]:
        raise ValueError("it is big-endian")
    start, reader = file.tell(), _Reader(file)
    reader.load()
    end = file.tell()
    file.seek(start)
    archive.writestr("archive/data.pkl", _without_views(file.read(end - start)))
    archive.writestr("archive/version", "3\n")
    keys, last = _Reader(file).load(), file.tell()
    left = file.seek(0, io.SEEK_END) - file.seek(last)
    for key in keys:
        size = int.from_bytes(file.read(8), "little") * reader.element_bytes[key]
        if (left := left - 8 - size) < 0:
            raise ValueError("it is cut short")
        archive.writestr(f"archive/data/{key}", file.read(size))


def as_zip(file: BinaryIO) -> io.BytesIO:
    repacked = io.BytesIO()
    try:
        with zipfile.ZipFile(repacked, "w") as archive:
            _repack(file, archive)
    except (AttributeError, EOFError, KeyError, TypeError, ValueError, pickle.UnpicklingError) as error:
        raise pickle.UnpicklingError(f"cannot read this as a checkpoint from before torch 1.6: {error}") from error
    repacked.seek(0)
    return repacked
