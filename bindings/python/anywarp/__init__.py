"""Optical flow, correlation, warping and deformable convolution on any GPU or CPU.

The operators take NumPy arrays, torch tensors, or any CUDA array that has DLPack. `install()` stands in for compiled CUDA extensions, and
`anywarp.torch` has layers and `accelerate`. Importing this package imports neither torch nor a GPU driver.
"""

from __future__ import annotations

import importlib
from typing import Any

from . import _derived, _native
from ._devices import DeviceInfo, devices
from ._dlpack import CudaArray
from ._dropin import install
from ._flow import Flow, flow_to_rgb, read_flow, write_flow
from ._model import Model
from ._operators import (
    channelnorm,
    correlation,
    deform_conv2d,
    grid_sample,
    ms_deform_attn,
    resample2d,
    roi_align,
    spatial_correlation,
)

__version__: str = _native.VERSION
__all__ = [
    "CudaArray",
    "DeviceInfo",
    "Flow",
    "Model",
    "channelnorm",
    "correlation",
    "deform_conv2d",
    "devices",
    "flow_to_rgb",
    "grid_sample",
    "install",
    "ms_deform_attn",
    "read_flow",
    "resample2d",
    "roi_align",
    "spatial_correlation",
    "write_flow",
]
__all__ += list(_derived.FUNCTIONS)
globals().update(_derived.FUNCTIONS)


def __getattr__(name: str) -> Any:
    if name == "torch":
        return importlib.import_module("anywarp.torch")
    raise AttributeError(f"module 'anywarp' has no attribute {name!r}")
