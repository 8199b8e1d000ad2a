"""Puts together what a repository's files say of each extension."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from .._dropin.cpp_extension import recognise
from .._dropin.cupy import resembled
from .._dropin.table import DropIn, drop_in
from .files import C_SUFFIXES, Files
from .source import Mention, Source
from .strings import UNKNOWN

# Packages that import an extension of their own.
_WRAPPERS = {"mmcv.ops": "mmcv._ext", "detectron2": "detectron2._C", "groundingdino": "groundingdino._C"}
_CUDA_PACKAGES = {
    *("apex", "causal_conv1d", "diff_gaussian_rasterization", "flash_attn", "inplace_abn", "mamba_ssm"),
    *("MinkowskiEngine", "natten", "nvdiffrast", "simple_knn", "spconv", "tinycudann", "torchsparse"),
}
_NO_EXTENSIONS = ("detection.Version", "coco.FastEvaluation")


def looks_compiled(name: str) -> bool:
    first, last = name.partition(".")[0], name.rpartition(".")[2]
    is_named_so = re.fullmatch(r"\w*_(cuda|ext|cpp)|cuda_\w+|_C", last) is not None
    return first in _CUDA_PACKAGES or (is_named_so and first not in ("torch", "torchvision", "torchaudio"))


def is_same(one: str, other: str) -> bool:
    """A module has a longer name in the repository than where it is installed."""
    return f".{one}".endswith(f".{other}") or f".{other}".endswith(f".{one}")


@dataclass
class Extension:
    name: str
    # "compiled" for a module that is built beforehand, "jit" for one that `load` builds, or "cupy".
    kind: str
    # "supplied", "partly" or "missing".
    status: str = "missing"
    # Whose it is, or what it computes.
    origin: str = ""
    lacks: str = ""
    built_by: list[Mention] = field(default_factory=list)
    imported_by: list[Mention] = field(default_factory=list)

    def supply(self, ours: DropIn | None) -> None:
        if ours and ours.holder:
            self.status, self.origin, self.lacks = "partly" if ours.lacks else "supplied", ours.project, ours.lacks
        elif ours:
            self.origin, self.lacks = ours.project, "its functions, although it can be imported"


class Survey:
    def __init__(self, files: Files) -> None:
        self.files = files
        self.extensions: list[Extension] = []
        self.scripts: list[PurePosixPath] = []
        # Folders with a package that would be installed along with its extension.
        self.import_paths: list[PurePosixPath] = []
        self._plain, self._packages = _module_names(files.paths)
        self._has_dcn_v2 = any(path.name.startswith("dcn_v2") for path in files.paths)
        self._defined: set[str] = set()
        imports: list[Mention] = []
        for path, tree in files.python():
            source = Source(path, tree)
            self._defined |= source.definitions()
            imports += source.imports()
            builds = list(source.builds())
            for mention in builds:
                self._add_build(mention)
            for mention in source.loads():
                self._add_load(mention)
            self._add_cupy(source.cupy())
            if source.is_script() and not builds and path.name != "setup.py":
                self.scripts.append(path)
        for mention in imports:
            self._add_import(mention)
        # The folders at the top in which something uses PyTorch.
        self.torch_folders = {each.file.parts[0] for each in imports if each.name.partition(".")[0] == "torch"}

    def _ours(self, name: str) -> DropIn | None:
        ours = drop_in(name)
        if ours is None or ours.holder in _NO_EXTENSIONS or (ours.is_python and not ours.holder):
            return None
        if ours is drop_in("_ext"):
            return ours if self._has_dcn_v2 else None
        return None if ours.when and self._is_python(name) else ours

    def _is_python(self, name: str) -> bool:
        return name in self._plain or name in self._packages

    def _extension(self, name: str, kind: str) -> Extension:
        found = (each for each in self.extensions if each.kind == kind and is_same(each.name, name))
        extension = None if UNKNOWN in name else next(found, None)
        if extension is None:
            self.extensions.append(extension := Extension(name, kind))
        return extension

    def _add_build(self, mention: Mention) -> None:
        extension, folder = self._extension(mention.name, "compiled"), mention.file.parent
        extension.built_by.append(mention)
        ours = drop_in(mention.name) if mention.name != "_ext" or self._has_dcn_v2 else None
        extension.supply(ours or self._ours(".".join([*folder.parts, mention.name])))
        package = mention.name.partition(".")[0]
        is_needed = ours and not drop_in(package) and folder / package / "__init__.py" in self.files.paths
        if is_needed and folder not in self.import_paths:
            self.import_paths.append(folder)

    def _add_load(self, mention: Mention) -> None:
        near = (path for path in self.files.paths if path.is_relative_to(mention.file.parent))
        sources = [path for path in near if path.suffix in C_SUFFIXES and path.name in mention.sources]
        extension = Extension(mention.name, "jit", built_by=[mention])
        extension.supply(recognise(mention.name, [self.files.root / path for path in sources]))
        self.extensions.append(extension)

    def _add_cupy(self, mention: Mention | None) -> None:
        if mention is None:
            return
        text = (self.files.root / mention.file).read_text("latin-1")
        if "__global__" in text:
            kinds = resembled(text)
            status = "supplied" if kinds else "missing"
            self.extensions.append(Extension(mention.file.stem, "cupy", status, ", ".join(kinds), built_by=[mention]))
        else:
            self._extension("cupy", "compiled").imported_by.append(mention)

    def _is_extension(self, name: str) -> bool:
        is_built = any(
            each.kind == "compiled" and each.built_by and is_same(each.name, name) for each in self.extensions
        )
        return not self._is_python(name) and (is_built or looks_compiled(name))

    def _named(self, mention: Mention) -> Iterator[str]:
        """The extensions that a statement imports. In `from a import b`, `b` may be one, or else `a`."""
        name, found = mention.name, False
        for member in mention.members:
            whole = f"{name}.{member}".lstrip(".")
            may_be_module = member in ("_C", "_ext") or (self._is_folder(name) and member not in self._defined)
            is_ours = self._ours(whole) and (may_be_module or member.islower())
            if name not in self._plain and (is_ours or (may_be_module and self._is_extension(whole))):
                found = True
                yield whole
        if name and not found and (self._ours(name) or self._is_extension(name)):
            first = name.partition(".")[0]
            yield first if first in _CUDA_PACKAGES or (first == "DCNv4" and not self._is_python(first)) else name
        elif not found:
            for wrapper, inner in _WRAPPERS.items():
                wholes = [f"{name}.{member}." for member in mention.members or [""]]
                if any(each.startswith(f"{wrapper}.") for each in wholes) and not self._is_python(wrapper):
                    yield inner

    def _is_folder(self, name: str) -> bool:
        return not name or name in self._packages

    def _add_import(self, mention: Mention) -> None:
        for name in self._named(mention):
            extension = self._extension(name, "compiled")
            extension.imported_by.append(mention)
            if extension.status == "missing":
                extension.supply(self._ours(name))


def _module_names(paths: Iterable[PurePosixPath]) -> tuple[set[str], set[str]]:
    """Those of files and of folders, by every name that they have if some folder above them is on `sys.path`."""
    plain: set[tuple[str, ...]] = set()
    packages: set[tuple[str, ...]] = set()
    for path in paths:
        if path.suffix == ".py":
            if path.stem != "__init__":
                plain.add((*path.parent.parts, path.stem))
            packages.update(folder.parts for folder in path.parents)

    def ends(names: set[tuple[str, ...]]) -> set[str]:
        return {".".join(parts[start:]) for parts in names for start in range(len(parts))}

    return ends(plain), ends(packages)
