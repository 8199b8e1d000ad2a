"""Reads a repository, and runs nothing of it, to tell which extensions it needs and whether we supply them."""

from .advice import advice
from .report import describe, facts

__all__ = ["advice", "describe", "facts"]
