"""anywarp's operators as PyTorch layers, and whole modules in its engine."""

from ._accelerate import accelerate, export
from ._layers import (
    ChannelNorm,
    Correlation,
    DeformConv2d,
    GridSample,
    MSDeformAttn,
    Resample2d,
    RoIAlign,
    SpatialCorrelation,
)

__all__ = [
    "ChannelNorm",
    "Correlation",
    "DeformConv2d",
    "GridSample",
    "MSDeformAttn",
    "Resample2d",
    "RoIAlign",
    "SpatialCorrelation",
    "accelerate",
    "export",
]
