"""How each of ATen's operations is built. Importing this fills the table."""

from . import convolution, indexing, movement, norms, operators, pointwise, reduction, windows
from .table import RULES, VIEWS, Refusal, arguments, rule_for

__all__ = [
    "RULES",
    "VIEWS",
    "Refusal",
    "arguments",
    "convolution",
    "indexing",
    "movement",
    "norms",
    "operators",
    "pointwise",
    "reduction",
    "rule_for",
    "windows",
]
