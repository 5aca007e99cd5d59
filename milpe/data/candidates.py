"""Partial labels: a `candidates` column of sets such as `cat|dog`, each of which holds the row's true class."""

from collections.abc import Sequence

import numpy as np

from milpe.data.labels import Task, canonical, count_classes, multiclass_task, read_targets
from milpe.data.tables import Table, fold
from milpe.settings import Settings
from milpe_runtime.arrays import Floats
from milpe_runtime.errors import MilpeError

COLUMN = "candidates"


def has_candidates(table: Table, label_columns: Sequence[str]) -> bool:
    """Several label columns are a task of their own, whatever else the table holds."""
    return len(label_columns) == 1 and table.column(COLUMN) is not None


def read_candidates(table: Table, labels: Sequence[str] | Task, problems: list[str]) -> tuple[Task, Floats, Floats]:
    """The task, the true classes (NaN where the table gives none) and the candidates."""
    sets = [[name.strip() for name in cell.split("|") if name.strip()] for cell in table.column(COLUMN) or []]
    if isinstance(labels, Task):
        task = labels
    else:
        counts, names = count_classes(name for names in sets for name in names)
        # A name that stands only once is a slip, and could not be learned if it were not.
        columns = Settings.labels if fold(labels[0]) == COLUMN else labels
        task = multiclass_task(table, {key: name for key, name in names.items() if counts[key] > 1}, columns)
    if not task.exclusive:
        raise MilpeError(f"{table.path}: has candidate sets, but this model's labels are not classes")

    places = {canonical(name): index for index, name in enumerate(task.outputs)}
    candidates = np.zeros((len(sets), len(places)), np.float32)
    for row, (number, own) in enumerate(zip(table.row_numbers, sets, strict=True)):
        unknown = [name for name in own if canonical(name) not in places]
        candidates[row, [places[canonical(name)] for name in own if name not in unknown]] = 1
        if unknown:
            problems.append(
                f"row {number}: {unknown[0]!r} is an unknown class; the classes are {', '.join(task.outputs)}"
            )
        elif not own:
            problems.append(f"row {number}: the candidate set is empty")
    if table.column(*task.columns) is None and (isinstance(labels, Task) or tuple(task.columns) == Settings.labels):
        return task, np.full_like(candidates, np.nan), candidates
    return task, read_targets(table, task, problems), candidates
