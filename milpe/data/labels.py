"""Label cells to a task and a matrix of targets."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from decimal import Decimal

import numpy as np

from milpe.data.tables import Table, fold
from milpe_runtime.arrays import Floats
from milpe_runtime.errors import MilpeError

MAX_CLASSES = 1000
_UNKNOWN = {"", "-1", "−1", "na", "n/a", "#n/a", "nan", "null", "?", "uncertain"}  # noqa: RUF001
_BINARY = dict.fromkeys(("1", "yes", "y", "true"), 1.0) | dict.fromkeys(("0", "no", "n", "false"), 0.0)
_RESERVED = ("path", "uncertainty", "error")  # columns of results.csv


@dataclass(frozen=True)
class Task:
    kind: str
    """binary, multiclass or multilabel"""
    outputs: list[str]
    """The labels; or the classes, in a multi-class task."""
    columns: list[str]
    features: list[str] = field(default_factory=list)
    """For a table of instances, the columns that the model reads, in its order."""

    @property
    def exclusive(self) -> bool:
        return self.kind == "multiclass"


def canonical(cell: str) -> str:
    """`fold`, with a whole number as digits: spreadsheets turn 1 into 1.0 or 1,0, 007 into 7 and 100 into 1E+02."""
    if re.fullmatch(r"\d(\.\d{1,20})?[eE]\+?\d\d?", cell):
        cell = f"{Decimal(cell):f}"
    number = re.fullmatch(r"\+?(-?)0*(\d+)([.,]0{1,2}|\.0+)?", cell)
    return number[1] + number[2] if number else fold(cell)


def infer_task(table: Table, columns: Sequence[str]) -> Task:
    """Several columns are labels of their own. One column is binary, unless it holds class names or numbers."""
    if len(set(map(fold, columns))) < len(columns):
        raise MilpeError(f"a label is named twice: {', '.join(columns)}")
    task = Task("multilabel" if len(columns) > 1 else "binary", list(columns), list(columns))
    counts, names = count_classes(_cells(table, columns[0]))
    # Mostly 0 and 1 with a stray word or number is a binary column with a slip in it, not a third class.
    others = [key for key in counts if key not in _BINARY]
    has_slips = sum(counts[key] for key in others) <= max(1, counts.total() // 200) or (
        {"0", "1"} <= counts.keys() and not all(key.isdigit() for key in others)
    )
    if len(columns) == 1 and others and not has_slips:
        task = multiclass_task(table, names, columns)
    return _without_reserved_names(table, task)


def count_classes(cells: Iterable[str]) -> tuple[Counter[str], dict[str, str]]:
    """By `canonical` name: how often each stands, and its commonest spelling."""
    counts: Counter[str] = Counter()
    names: dict[str, str] = {}
    for spelling, count in Counter(cells).most_common():
        if (key := canonical(spelling)) not in _UNKNOWN:
            counts[key] += count
            names.setdefault(key, key if key.isdigit() else spelling)
    return counts, names


def multiclass_task(table: Table, names: dict[str, str], columns: Sequence[str]) -> Task:
    if len(names) > MAX_CLASSES:
        raise MilpeError(f"{table.path}: has {len(names):,} classes; the limit is {MAX_CLASSES:,}")
    order = sorted(names, key=lambda key: key.zfill(20) if key.isdigit() else key)
    return _without_reserved_names(table, Task("multiclass", [names[key] for key in order], list(columns)))


def _without_reserved_names(table: Table, task: Task) -> Task:
    if reserved := [name for name in task.outputs if name in _RESERVED]:
        raise MilpeError(f"{table.path}: a label or class cannot be named {reserved[0]!r}, as results have that column")
    return task


def read_targets(table: Table, task: Task, problems: list[str]) -> Floats:
    """`(rows, outputs)` of 0 and 1, with NaN where a label is empty or uncertain."""
    targets = np.full((len(table.rows), len(task.outputs)), np.nan, np.float32)
    one_hot = dict(zip(map(canonical, task.outputs), np.eye(len(task.outputs)), strict=True))
    values, expected = (
        (one_hot, f"one of {', '.join(task.outputs)}") if task.exclusive else (_BINARY, "0, 1, -1 or empty")
    )
    for index, column in enumerate(task.columns):
        cells = _cells(table, column)
        keys = {cell: canonical(cell) for cell in set(cells)}
        for row, cell in enumerate(cells):
            if keys[cell] in values:
                targets[row, slice(None) if task.exclusive else index] = values[keys[cell]]
            elif keys[cell] not in _UNKNOWN:
                problems.append(f"row {table.row_numbers[row]}: {column} is {cell!r}, not {expected}")
    return targets


def _cells(table: Table, column: str) -> list[str]:
    cells = table.column(column)
    if cells is None:
        found = ", ".join(filter(None, table.header))
        raise MilpeError(f"{table.path}: has no {column!r} column (it has {found}); name the label with --label")
    return cells
