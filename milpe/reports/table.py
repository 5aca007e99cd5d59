"""A table of text, shown the same in the terminal and on a page."""

from collections.abc import Sequence
from typing import NamedTuple

from tabulate import tabulate

from milpe_runtime.errors import printable


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[str]]

    def __str__(self) -> str:
        rows = [list(map(printable, row)) for row in self.rows]
        alignment = ["left", *["right"] * (len(self.header) - 1)]
        return tabulate(rows, self.header, disable_numparse=True, colalign=alignment)


def figure(value: float | None, style: str = ".3f") -> str:
    return "-" if value is None else format(value, style)


def milliseconds(value: float | None) -> str:
    return figure(value, ",.0f" if value and value >= 100 else "#.3g")


def span(bounds: Sequence[float] | None) -> str:
    return " to ".join(map(figure, bounds)) if bounds else "-"
