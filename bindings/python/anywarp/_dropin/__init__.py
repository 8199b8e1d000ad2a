"""Stands in for compiled extensions. The modules beside this one have their functions, with the originals' signatures."""

from __future__ import annotations

import glob
import importlib
import importlib.util
import mmap
import os
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# By the end of a module's name: the module here, and the class in it that holds the functions.
_SUPPLIED = {
    "correlation_cuda": "flownet2.Correlation",
    "resample2d_cuda": "flownet2.Resample2d",
    "channelnorm_cuda": "flownet2.ChannelNorm",
    "deform_conv_cuda": "deform.Mmdetection",
    "deform_conv_ext": "deform.BasicSr",
    "roi_align_cuda": "detection.RoiAlign",
    "nms.nms_cpu": "detection.NmsCpu",
    "nms.nms_cuda": "detection.NmsCuda",
    "ops.utils.compiling_info": "detection.CompilingInfo",
    "MultiScaleDeformableAttention": "detection.Attention",
    "spatial_correlation_sampler": "correlation.Sampler",
    "spatial_correlation_sampler_backend": "correlation.SamplerBackend",
    "alt_cuda_corr": "correlation.Raft",
    "mmcv._ext": "mmcv.Extension",
    # mmdetection imports these with the rest, so they must exist.
    **dict.fromkeys(
        [
            "dcn.deform_pool_cuda",
            "roi_pool.roi_pool_cuda",
            "masked_conv.masked_conv2d_cuda",
            "sigmoid_focal_loss.sigmoid_focal_loss_cuda",
            "carafe.carafe_cuda",
            "carafe.carafe_naive_cuda",
            "affine_grid.affine_grid_cuda",
            "grid_sampler.grid_sampler_cuda",
        ],
        "",
    ),
}
# Only where there is no such module, since repositories have their own versions of these.
_FALLBACKS = {"dcn_v2": "dcn_v2.Module", "mmdet.version": "detection.Version"}

# These stand for plain Python, where a missing name must be an ImportError.
_PYTHON = {*_FALLBACKS.values(), "correlation.Sampler"}


def install() -> None:
    """Makes the supported extensions importable, ahead of any build of them. Call it before they are imported."""
    if not any(isinstance(finder, _Finder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Finder())


def _installed(name: str, path: Sequence[str] | None) -> ModuleSpec | None:
    """What would be imported without us."""
    finders = (finder for finder in sys.meta_path if not isinstance(finder, _Finder) and hasattr(finder, "find_spec"))
    return next(filter(None, (finder.find_spec(name, path) for finder in finders)), None)


def _is_dcn_v2(spec: ModuleSpec) -> bool:
    """Tells by the binary's bytes, without loading it. In an egg, that lies beside a stub."""
    if spec.origin is None or spec.submodule_search_locations is not None:
        return False
    stem = os.path.join(glob.escape(os.path.dirname(spec.origin)), "_ext")
    for file in glob.glob(f"{stem}.*so") + glob.glob(f"{stem}.*pyd"):
        try:
            with open(file, "rb") as opened, mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as content:
                if content.find(b"dcn_v2_forward") >= 0:
                    return True
        except (OSError, ValueError):
            continue
    return False


class _Finder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        source = next((source for end, source in _SUPPLIED.items() if name == end or name.endswith(f".{end}")), None)
        if source is None and name in _FALLBACKS and _installed(name, path) is None:
            source = _FALLBACKS[name]
        if source is None and name.rpartition(".")[2] == "_ext":
            found = _installed(name, path)
            is_ours = name == "_ext" if found is None else _is_dcn_v2(found)
            source = "deform.DcnV2" if is_ours else None
        loader: Any = None if source is None else _Loader(source, path)
        return loader and ModuleSpec(name, loader, origin="anywarp", is_package=name == "spatial_correlation_sampler")


class _Loader:
    def __init__(self, source: str, path: Sequence[str] | None) -> None:
        self._source, self._path = source, path
        self._original: ModuleType | None = None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        if self._source:
            file, _, holder = self._source.partition(".")
            members = getattr(importlib.import_module(f"{__name__}.{file}"), holder)
            names = [name for name in dir(members) if not name.startswith("_") or name == "__version__"]
            vars(module).update({name: getattr(members, name) for name in names}, __all__=names)
        if self._source not in _PYTHON:
            vars(module)["__getattr__"] = lambda name: self._lacking(module.__name__, name)

    def _lacking(self, module: str, name: str) -> Callable[..., Any]:
        """Callers check at import that all their functions exist. One that we lack is the real build's, if that loads."""
        if name.startswith("_"):
            raise AttributeError(f"module {module!r} has no attribute {name!r}")

        def call(*arguments: Any, **keywords: Any) -> Any:
            try:
                function = getattr(self._load_original(module), name)
            except (ImportError, OSError, AttributeError) as error:
                raise NotImplementedError(
                    f"anywarp does not have {module}.{name}, and no build that has it can be loaded"
                ) from error
            return function(*arguments, **keywords)

        return call

    def _load_original(self, name: str) -> ModuleType:
        if self._original is None:
            spec, ours = _installed(name, self._path), sys.modules[name]
            if spec is None or spec.loader is None:
                raise ImportError(f"no module {name!r} is installed")
            try:
                original = importlib.util.module_from_spec(spec)
                spec.loader.exec_module(original)
            finally:
                sys.modules[name] = ours
            self._original = original
        return self._original
