"""A manifest: one row for each image or feature file, with its labels, patient and split."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from milpe.data.candidates import has_candidates, read_candidates
from milpe.data.checking import problems_in
from milpe.data.labels import Task, canonical, infer_task, read_targets
from milpe.data.sources import PATIENT_COLUMNS, is_mipl_file, read_bag_table
from milpe.data.splits import SHARES, SPLIT_NAMES, SPLITS, assign_splits
from milpe.data.tables import Table, fold, refuse
from milpe_runtime.arrays import Floats
from milpe_runtime.feature_files import is_feature_file, read_features
from milpe_runtime.storage import PathLike, json_digest

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Manifest:
    source: Path
    task: Task
    row_numbers: list[int]
    names: list[str]
    """The paths as the table gives them, relative to it."""
    patients: list[str]
    splits: list[str] | None
    targets: Floats
    candidates: Floats | None = None
    """For partial labels, 1 for each class that a row may be. `targets` then serve for scoring alone."""
    from_mipl_file: bool = False

    @classmethod
    def in_memory(cls, task: Task, targets: Floats, splits: list[str], candidates: Floats | None = None) -> Self:
        """For bags that have no files. Each counts as a patient of its own."""
        numbers = list(range(1, len(targets) + 1))
        return cls(Path(), task, numbers, list(map(str, numbers)), list(map(str, numbers)), splits, targets, candidates)

    def __len__(self) -> int:
        return len(self.names)

    @property
    def paths(self) -> list[Path]:
        folder = self.source.parent
        return [folder / name for name in self.names]

    @property
    def given(self) -> Floats:
        """All that training and model selection may know of the labels."""
        return self.targets if self.candidates is None else self.candidates

    @property
    def has_images(self) -> bool:
        return not is_feature_file(Path(self.names[0]))

    @property
    def fingerprint(self) -> str:
        """Recognises this list of files again without revealing it."""
        return json_digest(sorted(self.names))

    def rows_in(self, split: str) -> NDArray[np.intp]:
        return np.flatnonzero(np.array(self.splits) == split)

    def select(self, rows: Sequence[int] | NDArray[np.intp]) -> Self:
        return replace(
            self,
            row_numbers=[self.row_numbers[row] for row in rows],
            names=[self.names[row] for row in rows],
            patients=[self.patients[row] for row in rows],
            splits=self.splits and [self.splits[row] for row in rows],
            targets=self.targets[rows],
            candidates=None if self.candidates is None else self.candidates[rows],
        )

    def with_splits(self) -> Self:
        """Fill in by patient what the table leaves open: all three splits, or a validation share of train."""
        if self.splits is None:
            return replace(self, splits=assign_splits(self.patients, self.given))
        if "val" in self.splits or "train" not in self.splits:
            return self
        splits, rows = list(self.splits), self.rows_in("train")
        train = self.select(rows)
        shares = {split: SHARES[split] for split in ("train", "val")}
        for row, split in zip(rows, assign_splits(train.patients, train.given, shares), strict=True):
            splits[row] = split
        return replace(self, splits=splits)

    def folds(self, count: int) -> list[Self]:
        """For cross-validation by patient, whatever splits the table gives. Each fold is the test split once."""
        names = assign_splits(self.patients, self.given, dict.fromkeys(map(str, range(count)), 1 / count))
        tests = (["test" if name == str(fold) else "train" for name in names] for fold in range(count))
        return [replace(self, splits=splits).with_splits() for splits in tests]

    def training_problems(self, table_is_sound: bool) -> list[str]:
        """Sound tables' feature files are checked as they are loaded. Others' are checked now, for one full report."""
        dealt = self.with_splits()
        problems = dealt.one_class_problems("train") + dealt.one_class_problems("val")
        if problems or not table_is_sound:
            problems += problems_in(_read_if_features, self.paths, self.row_numbers)
        return problems

    def one_class_problems(self, split: str) -> list[str]:
        targets = self.given[self.rows_in(split)]
        if not len(targets):
            return [f"the {split} split is empty"]
        hint = " (-1 means uncertain, not negative)"
        return [
            f"the {split} split has no {side} example of {name!r}{hint if value == 0 else ''}"
            for name, column in zip(self.task.outputs, targets.T, strict=True)
            for side, value in (("positive", 1), ("negative", 0))
            if value not in column
        ]


def read_manifest(
    path: PathLike,
    labels: Sequence[str] | Task,
    index: PathLike | None = None,
    for_training: bool = False,
) -> Manifest:
    """Read DATA, given its label columns or a trained model's task. Rows with no known label go.

    `index` names a `.mat` file's split. With `for_training`, whatever would stop that is reported with the rest.
    """
    columns, features = (labels.columns, labels.features) if isinstance(labels, Task) else (labels, [])
    table = read_bag_table(Path(path), columns, Path(index) if index else None, features)
    problems: list[str] = []
    names = _read_names(table, problems)
    if has_candidates(table, columns):
        task, targets, candidates = read_candidates(table, labels, problems)
    else:
        task = labels if isinstance(labels, Task) else infer_task(table, labels)
        targets, candidates = read_targets(table, task, problems), None
    task = replace(task, features=list(table.features))
    patients = _read_patients(table, problems) or names
    splits = _read_splits(table, patients, problems)
    data = Manifest(
        table.path, task, table.row_numbers, names, patients, splits, targets, candidates, is_mipl_file(path)
    )
    labelled = np.flatnonzero(~np.isnan(data.given).all(1))
    if for_training and len(labelled):
        problems += data.select(labelled).training_problems(table_is_sound=not problems)
    refuse(table.path, problems if len(labelled) or problems else [f"no row has a label in {', '.join(task.columns)}"])
    if len(labelled) < len(names):
        logger.info("%s: %d rows have no certain label and are left out", path, len(names) - len(labelled))
    return data.select(labelled)


def read_unlabelled(path: PathLike) -> Manifest:
    """Only a table's files."""
    table = read_bag_table(Path(path), ["label"])
    problems: list[str] = []
    names = _read_names(table, problems)
    refuse(table.path, problems)
    no_targets = np.empty((len(names), 0), np.float32)
    return Manifest(table.path, Task("none", [], []), table.row_numbers, names, names, None, no_targets)


def _read_if_features(path: Path) -> None:
    if is_feature_file(path) and os.path.isfile(path):  # noqa: PTH113
        read_features(path)


def _read_names(table: Table, problems: list[str]) -> list[str]:
    """The `path` column, with each file checked to exist and to stand once."""
    names = [cell.replace("\\", "/") for cell in table.column("path") or []]
    first_row: dict[tuple[int, int], int] = {}
    kinds: dict[bool, int] = {}
    for number, name in zip(table.row_numbers, names, strict=True):
        path = table.path.parent / name
        if not os.path.isfile(path):  # noqa: PTH113  # Path.is_file raises on an overlong name
            problems.append(f"row {number}: {path}: no such file" if name else f"row {number}: the path is empty")
            continue
        kinds.setdefault(is_feature_file(path), number)
        status = path.stat()
        if (first := first_row.setdefault((status.st_dev, status.st_ino), number)) != number:
            problems.append(f"row {number}: {name} is the same file as in row {first}")
    if len(kinds) > 1:
        problems.append(f"row {kinds[False]} is an image but row {kinds[True]} is a feature file; use one kind")
    return names


def _read_patients(table: Table, problems: list[str]) -> list[str] | None:
    cells = table.column(*PATIENT_COLUMNS)
    if cells is None:
        logger.info("%s: has no patient column, so each row counts as a patient of its own", table.path)
        return None
    numbered = zip(table.row_numbers, cells, strict=True)
    problems += [f"row {number}: the patient is empty" for number, cell in numbered if not cell]
    return list(map(canonical, cells))


def _read_splits(table: Table, patients: list[str], problems: list[str]) -> list[str] | None:
    cells = table.column("split")
    if not cells or not any(cells):
        return None
    splits = [SPLIT_NAMES.get(fold(cell), "") for cell in cells]
    first_seen: dict[str, tuple[int, str]] = {}
    for number, patient, split, cell in zip(table.row_numbers, patients, splits, cells, strict=True):
        if not split:
            problems.append(f"row {number}: the split is {cell!r}, not {', '.join(SPLITS)}")
        elif patient and (first := first_seen.setdefault(patient, (number, split)))[1] != split:
            # The rows identify the patient; the ID itself stays out of logs.
            problems.append(f"rows {first[0]} and {number}: one patient is in two splits, {first[1]} and {split}")
    return splits
