"""Markdown tables, and the targets that they miss."""

import statistics
from dataclasses import dataclass, field


def figure(value: float) -> str:
    """Three significant digits, or all those before the point."""
    return f"{value:.0f}" if value >= 99.95 else f"{value:#.3g}"


def line(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


@dataclass
class Table:
    title: str
    columns: list[str]
    note: str = ""
    lines: list[str] = field(default_factory=list)
    missed: list[str] = field(default_factory=list)

    def add(self, case: str, cells: list[str], target: str = "", met: bool = True) -> None:
        self.lines.append(line(f"`{case}`", *cells, target if met else f"{target}, **missed**"))
        if not met and case not in self.missed:
            self.missed.append(case)

    def compare(self, case: str, peer: str, ours: list[float], theirs: list[float], *, target: float | None) -> None:
        """Adds a row from each side's milliseconds in each round."""
        ratios = [other / own for other, own in zip(theirs, ours, strict=True)]
        own_ms, peer_ms, ratio = map(statistics.median, (ours, theirs, ratios))
        cells = [figure(own_ms), peer, figure(peer_ms), f"{ratio:.2f}", f"{min(ratios):.2f} to {max(ratios):.2f}"]
        self.add(case, cells, f"{target:.2g}" if target else "", ratio >= (target or 0))

    def __str__(self) -> str:
        header = [line("Case", *self.columns, "Target"), "|---" * (len(self.columns) + 2) + "|"]
        return "\n".join(["", f"### {self.title}", "", self.note, "", *header, *self.lines])
