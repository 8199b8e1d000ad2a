"""Whom the launcher's changes are for, and how it tells of them."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any

# These know the difference, and must be told the truth.
_LIBRARIES = ("torch", "torchvision", "torchaudio", "anywarp")

SAID: set[str] = set()
# The first line that was told of the card, though it could have gone on without one.
CHOICES: list[str] = []


def is_script(module_globals: Mapping[str, Any]) -> bool:
    """Whether this is a part of the script, or of any package but PyTorch and anywarp."""
    return str(module_globals.get("__name__")).partition(".")[0] not in _LIBRARIES


def say(text: str) -> None:
    print(f"anywarp: {text}", file=sys.stderr, flush=True)


def say_once(text: str) -> None:
    if text not in SAID:
        SAID.add(text)
        say(text)
