"""Markdown tables, and the targets that they miss."""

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

    def __str__(self) -> str:
        header = [line("Case", *self.columns, "Target"), "|---" * (len(self.columns) + 2) + "|"]
        return "\n".join(["", f"### {self.title}", "", self.note, "", *header, *self.lines])
