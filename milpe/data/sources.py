"""Brings each kind of DATA into one form: a table with a row, and a file, for each bag."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from milpe.data.splits import SPLIT_NAMES
from milpe.data.tables import Table, fold, is_number, read_table, refuse
from milpe_runtime.errors import MilpeError
from milpe_runtime.feature_files import is_feature_file
from milpe_runtime.inputs import find_inputs
from milpe_runtime.storage import PathLike, cache_folder, json_digest, new_file

logger = logging.getLogger(__name__)

PATIENT_COLUMNS = ("patient", "patient id", "subject id")
"""A patient column that went unnoticed would let patients leak between splits, so its usual other names count too."""


def is_mipl_file(path: PathLike) -> bool:
    return Path(path).suffix.lower() == ".mat"


def read_bag_table(path: Path, labels: Sequence[str], index: Path | None = None, features: Sequence[str] = ()) -> Table:
    """`features` are the columns to take from a table of instances, where a model has settled them."""
    if is_mipl_file(path):
        from milpe.data.mipl_files import as_manifest  # SciPy is slow to import

        return read_table(as_manifest(path, index), "path")
    if index:
        raise MilpeError(f"{path}: --index is for .mat files")
    if path.is_dir():
        return _from_class_folders(path, labels[0])
    table = read_table(path, "path", "bag", unnamed=(labels[0], "bag"))
    return table if table.column("path") else _from_instances(table, labels, features)


def _from_class_folders(top: Path, label: str) -> Table:
    """A folder for each class, either directly or within a folder for each split."""

    def folders(parent: Path) -> list[Path]:
        return sorted(it for it in parent.iterdir() if it.is_dir() and not it.name.startswith("."))

    has_splits = all(fold(it.name) in SPLIT_NAMES for it in folders(top))
    classes = [it for split in folders(top) for it in folders(split)] if has_splits else folders(top)
    if len({fold(it.name) for it in classes}) < 2:
        raise MilpeError(f"{top}: is a folder, but does not hold a folder for each class; name a table instead")
    has_features = any(map(is_feature_file, classes[0].rglob("*")))
    rows: list[Sequence[str]] = [
        [file.relative_to(top).as_posix(), folder.name, folder.parent.name * has_splits]
        for folder in classes
        for file in find_inputs([folder], features=has_features)
    ]
    return Table(top / "*", ["path", label, "split"], list(range(1, len(rows) + 1)), rows)


def _from_instances(table: Table, labels: Sequence[str], columns: Sequence[str]) -> Table:
    """A row for each instance. The bags are unpacked into the cache, and each keeps the number of its first row."""
    members: dict[str, list[int]] = defaultdict(list)
    for row, name in enumerate(table.column("bag") or []):
        members[fold(name)].append(row)
    problems = [f"row {table.row_numbers[row]}: the bag is empty" for row in members.get("", [])]
    about = {
        name: cells for name in (*labels, "candidates", "split", *PATIENT_COLUMNS) if (cells := table.column(name))
    }
    for name, cells in about.items():
        problems += [
            f"row {table.row_numbers[row]}: its {name} differs from that of row {table.row_numbers[rows[0]]}"
            for rows in members.values()
            for row in rows
            if fold(cells[row]) != fold(cells[rows[0]])
        ]
    columns = columns or _feature_columns(table, [*about, "bag"], list(members.values()))
    values = [_numbers(table, name, problems) for name in columns]
    refuse(table.path, problems)
    features = np.stack(values, 1)

    folder = cache_folder("instances") / json_digest([features.tobytes().hex(), list(members.values())])[:24]
    bags = Table(table.path, ["path", *about], [], [], columns)
    for number, rows in enumerate(members.values()):
        if not (file := folder / f"{number}.npy").exists():
            with new_file(file) as draft:
                np.save(draft, features[rows])
        bags.row_numbers.append(table.row_numbers[rows[0]])
        bags.rows.append([str(file), *(cells[rows[0]] for cells in about.values())])
    return bags


def _feature_columns(table: Table, others: list[str], bags: list[list[int]]) -> list[str]:
    """A column of text is not a feature. Nor is one that only varies between bags: it may be another label."""

    def is_feature(name: str) -> bool:
        cells = table.column(name) or []
        is_of_bags = (
            len(bags) < len(cells) and len(set(cells)) > 1 and all(len({cells[row] for row in it}) == 1 for it in bags)
        )
        return not is_of_bags and sum(map(is_number, cells)) >= len(cells) / 2

    names = [name for name in table.header if name and not table.is_among(name, others)]
    if not (features := list(filter(is_feature, names))):
        raise MilpeError(
            f"{table.path}: has a bag column but no column of features; to list files, name their column 'path'"
        )
    if unused := [name for name in names if name not in features]:
        logger.warning("%s: these columns are not used as features: %r", table.path, unused)
    return features


def _numbers(table: Table, name: str, problems: list[str]) -> np.ndarray:
    cells = [cell for (cell,) in table.records(name)]
    if wrong := [row for row, cell in enumerate(cells) if not is_number(cell)]:
        problems += [f"row {table.row_numbers[row]}: {name} is {cells[row]!r}, not a number" for row in wrong]
        return np.empty(0)
    if any("," in cell for cell in cells) and any("." in cell for cell in cells):
        problems.append(f"{name} has numbers with both commas and points; write them without thousands separators")
    return np.array([cell.replace(",", ".") for cell in cells], np.float32)
