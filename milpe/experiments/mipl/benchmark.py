"""Runs the methods over data sets, numbers of false candidates and splits."""

import re
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from milpe.data.labels import Task
from milpe.data.manifest import Manifest
from milpe.data.mipl_files import MiplSet, index_files, read_mipl
from milpe.experiments.mipl.methods import METHODS, PUBLISHED_SCHEDULES
from milpe.experiments.mipl.reconstructions import reconstruct
from milpe.experiments.store import Outcome, run_trials
from milpe.reports.reproduction import write_mipl_report
from milpe_runtime.errors import MilpeError, require_choice
from milpe_runtime.storage import PathLike, file_digest, json_digest

# Accuracy in thousandths, for r = 1, 2 and 3, as Yang et al. (2025) give it.
_PUBLISHED: dict[tuple[str, str], tuple[int, ...]] = {
    ("mnist", "fastmipl"): (999, 998, 975),
    ("fmnist", "fastmipl"): (911, 901, 816),
    ("birdsong", "fastmipl"): (797, 792, 772),
    ("sival", "fastmipl"): (779, 708, 615),
} | {
    (name, method): (value,)
    for name, values in {
        "mnist": (605, 508, 658, 518, 462, 241, 597, 480, 670, 529, 502, 499, 843, 694),
        "fmnist": (696, 426, 753, 731, 726, 535, 727, 543, 743, 397, 409, 354, 774, 601),
    }.items()
    for method, value in zip(list(METHODS)[3:], values, strict=True)
}


@dataclass(frozen=True)
class Trial:
    data: Path
    name: str
    is_reconstruction: bool
    false_candidates: int | None
    method: str
    recipe: str
    epochs: int | None
    split: int = 0


def reproduce_mipl(
    output: PathLike,
    *,
    benchmarks: Sequence[PathLike] = (),
    mnist: PathLike | None = None,
    fmnist: PathLike | None = None,
    birdsong: PathLike | None = None,
    methods: Sequence[str] = ("fastmipl",),
    false_candidates: Sequence[int] = (1, 2, 3),
    splits: int = 5,
    recipe: str = "milpe",
    epochs: int | None = None,
    workers: int | None = None,
    ray: str | None = None,
) -> dict[str, Any]:
    """`benchmarks` are published `.mat` files. The next three are the sources of reconstructions."""
    methods = list(METHODS) if "all" in methods else methods
    require_choice("recipe", recipe, ("milpe", "paper"))
    for method in methods:
        require_choice("method", method, PUBLISHED_SCHEDULES if recipe == "paper" else METHODS)
    sources = {name: Path(it) for name, it in {"mnist": mnist, "fmnist": fmnist, "birdsong": birdsong}.items() if it}
    sets = [(path, name, True, r) for name, path in sources.items() for r in false_candidates]
    for path in map(Path, benchmarks):
        if len(index_files(path)) < splits:
            raise MilpeError(f"{path}: has {len(index_files(path))} files in index/ beside it, not {splits}")
        named = re.fullmatch(r"(.+?)(?:.mipl)?_r(\d+)", path.stem.lower())
        sets.append((path, named[1], False, int(named[2])) if named else (path, path.stem, False, 0))
    if not sets or splits < 1:
        raise MilpeError("name a benchmark file or a reconstruction's source, and at least 1 split")

    rows = []
    for path in dict.fromkeys(it[0] for it in sets):
        cells = [Trial(*it, method, recipe, epochs) for it, method in product(sets, methods) if it[0] == path]
        runs = {cell: [replace(cell, split=split) for split in range(splits)] for cell in cells}
        files = sorted(path.glob("*.gz")) if path.is_dir() else [path, *index_files(path)]
        digest = json_digest(list(map(file_digest, files)))
        outcomes = run_trials(_run, (it for own in runs.values() for it in own), Path(output), digest, workers, ray)
        rows += [_row(cell, [outcomes[it] for it in own]) for cell, own in runs.items()]
    write_mipl_report(Path(output), report := {"recipe": recipe, "splits": splits, "rows": rows})
    return report


def _load(trial: Trial) -> MiplSet:
    if trial.is_reconstruction:
        return reconstruct(trial.name, trial.data, trial.false_candidates or 0, trial.split)
    return read_mipl(trial.data, index_files(trial.data)[trial.split])


def _run(trial: Trial) -> Outcome:
    """As published, there is no validation split: the last epoch is scored."""
    found = _load(trial)
    assert found.splits
    classes = sorted({it for own in found.candidates for it in own})
    candidates = np.array([np.isin(classes, own) for own in found.candidates], np.float32)
    task = Task("multiclass", list(map(str, classes)), [])
    data = Manifest.in_memory(task, np.full_like(candidates, np.nan), found.splits, candidates)
    overrides = PUBLISHED_SCHEDULES[trial.method] if trial.recipe == "paper" else {}
    overrides = overrides | {"seed": trial.split} | ({"epochs": trial.epochs} if trial.epochs else {})
    started = time.perf_counter()
    scores = METHODS[trial.method](data, found.bags, overrides)
    is_right = np.take(classes, scores.argmax(1)) == np.take(found.classes, data.rows_in("test"))
    return {"accuracy": float(is_right.mean()), "seconds": time.perf_counter() - started}


def _row(cell: Trial, outcomes: Sequence[Outcome]) -> dict[str, Any]:
    published = dict(enumerate(_PUBLISHED.get((cell.name, cell.method), ()), start=1)).get(cell.false_candidates or 0)
    accuracies = [it["accuracy"] for it in outcomes]
    return {
        "data": f"{cell.name} (reconstruction)" if cell.is_reconstruction else cell.name,
        "r": cell.false_candidates,
        "method": cell.method,
        "accuracy": float(np.mean(accuracies)),
        "deviation": float(np.std(accuracies, ddof=1)) if len(accuracies) > 1 else None,
        "published": published and published / 1000,
        "seconds": float(np.median([it["seconds"] for it in outcomes])),
    }
