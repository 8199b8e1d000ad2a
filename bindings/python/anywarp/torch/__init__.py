"""anywarp's operators as PyTorch layers, and whole modules in its engine."""

from typing import TYPE_CHECKING, Any

from . import _layers
from ._accelerate import accelerate, export
from ._backend import explain
from ._layers import (
    ChannelNorm,
    Correlation,
    DeformAttention,
    DeformConv2d,
    GridSample,
    Resample2d,
    RoIAlign,
    SpatialCorrelation,
)

__all__ = [
    "ChannelNorm",
    "Correlation",
    "DeformAttention",
    "DeformConv2d",
    "GridSample",
    "Resample2d",
    "RoIAlign",
    "SpatialCorrelation",
    "accelerate",
    "explain",
    "export",
]
__all__ += list(_layers.DERIVED)
globals().update(_layers.DERIVED)

if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...


# So that a pickled model names what is public.
for _name in __all__:
    globals()[_name].__module__ = __name__
