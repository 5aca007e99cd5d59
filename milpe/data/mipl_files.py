"""The MATLAB files of the multi-instance partial-label (MIPL) benchmarks."""

import csv
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io

from milpe_runtime.arrays import Floats
from milpe_runtime.errors import MilpeError
from milpe_runtime.storage import cache_folder, file_digest, json_digest, new_file


@dataclass(frozen=True)
class MiplSet:
    bags: list[Floats]
    candidates: list[list[int]]
    classes: list[int]
    """The true ones. Both count from 1."""
    splits: list[str] | None = None
    """An empty one leaves its bag out."""


def read_mipl(path: Path, index: Path | None) -> MiplSet:
    (cells,) = _load(path, "data")
    if cells.dtype != object or cells.ndim != 2 or cells.shape[1] < 3:
        raise MilpeError(f"{path}: 'data' must be a cell array of instances, candidates and true class")
    found = MiplSet([], [], [], _read_index(index, len(cells)) if index else None)
    for number, (bag, candidates, true_class, *_) in enumerate(cells, start=1):
        try:
            found.bags.append(np.ascontiguousarray(bag, np.float32))
            found.candidates.append([int(it) for it in candidates.ravel()])
            found.classes.append(int(true_class.item()))
        except (ValueError, TypeError):
            raise MilpeError(f"{path}: row {number} is not a matrix of numbers, its candidates and one class") from None
        if min(found.candidates[-1], default=0) < 1 or found.classes[-1] < 1:
            raise MilpeError(f"{path}: row {number} has an empty candidate set or a class below 1")
    return found


def index_files(path: Path) -> list[Path]:
    """Those beside the file, in the order of their numbers."""
    return sorted(path.parent.glob("index/index*.mat"), key=lambda it: (len(it.name), it.name))


def as_manifest(path: Path, index: Path | None) -> Path:
    """Unpack into the cache as feature files and a table, whose row numbers are one above the bags'."""
    index = index or next(iter(index_files(path)), None)
    data = read_mipl(path, index)
    folder = cache_folder("mipl") / file_digest(path)[:24]
    manifest = folder / f"{path.stem}-{json_digest(data.splits)[:8]}.csv"
    with new_file(manifest) as draft, draft.open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["path", "patient", "candidates", "label", "split"])
        for row, bag in enumerate(data.bags):
            if not (own := folder / f"bag{row + 1}.npy").exists():
                with new_file(own) as bag_draft:
                    np.save(bag_draft, bag)
            labels = "|".join(map(str, data.candidates[row])), data.classes[row]
            is_used = not data.splits or data.splits[row]
            table.writerow([own.name, row + 1, *labels, data.splits[row] if data.splits else ""] if is_used else [])
    return manifest


def _read_index(path: Path, bags: int) -> list[str]:
    splits = [""] * bags
    for split, numbers in zip(("train", "test"), _load(path, "trainIndex", "testIndex"), strict=True):
        for number in numbers.ravel().astype(int):
            if not 1 <= number <= bags or splits[number - 1]:
                raise MilpeError(f"{path}: bag {number} stands twice, or is not one of the file's {bags}")
            splits[number - 1] = split
    return splits


def _load(path: Path, *names: str) -> list[Any]:
    with path.open("rb") as file:
        try:
            content = scipy.io.loadmat(file, variable_names=names)
        except Exception:  # SciPy raises many types
            raise MilpeError(f"{path}: not a MATLAB file of version 5 to 7, or a damaged one") from None
    if missing := [name for name in names if name not in content]:
        raise MilpeError(f"{path}: has no variable {missing[0]!r}")
    return [content[name] for name in names]
