"""Counts of what has run where."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field


@dataclass(eq=False)
class Usage:
    # Floating-point operations. Those of PyTorch are by the operation's name and the reason.
    in_engine: int = 0
    in_torch: Counter[tuple[str, str]] = field(default_factory=Counter)
    pieces: int = 0
    dispatches: int = 0
    uploaded: int = 0
    downloaded: int = 0

    def add(self, other: Usage) -> None:
        for name, count in vars(other).items():
            if isinstance(count, Counter):
                self.in_torch.update(count)
            else:
                setattr(self, name, getattr(self, name) + count)

    def share(self) -> float:
        return self.in_engine / max(self.in_engine + sum(self.in_torch.values()), 1)


# Each run adds to all of these, whichever thread it is on.
WATCHING: list[Usage] = []


@contextlib.contextmanager
def watched() -> Iterator[Usage]:
    usage = Usage()
    WATCHING.append(usage)
    try:
        yield usage
    finally:
        WATCHING.remove(usage)
