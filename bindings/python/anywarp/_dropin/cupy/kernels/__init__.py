"""The kernels that anywarp knows."""

from . import correlation, sepconv, splatting
from .known import Family

FAMILIES: tuple[Family, ...] = (
    correlation.rearrangement,
    correlation.forward,
    correlation.gradient,
    splatting.kernels,
    sepconv.kernels,
)
