"""`milpe export`: hands a run to `milpe_export`."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from milpe.data.manifest import Manifest
from milpe.data.sources import read_bag_table
from milpe.evaluation.metrics import mean_auroc
from milpe.run import Run
from milpe_export import Validation, export_bundle
from milpe_export.int8.search import CALIBRATION_IMAGES
from milpe_runtime.bundle import Bundle
from milpe_runtime.errors import MilpeError
from milpe_runtime.names import AUTO
from milpe_runtime.storage import PathLike


def export(
    run: PathLike | Run,
    output: PathLike,
    *,
    engine: str = AUTO,
    precision: str = AUTO,
    data: PathLike | None = None,
    check_bags: int = 128,
    overwrite: bool = False,
) -> Bundle:
    """Write a verified bundle, checked on up to `check_bags` validation bags.

    `data` is where the manifest, or its folder, lies now, if it has moved since training.
    """
    if check_bags < 2:
        raise MilpeError(f"check_bags must be at least 2, not {check_bags}")
    run = run if isinstance(run, Run) else Run.open(run)
    rows = run.load_data()
    source = Path(data or rows.source)
    rows = replace(rows, source=source / rows.source.name if source.is_dir() else source)
    if rows.source.is_file() and not all(path.is_file() for path in rows.paths):
        # Reading a .mat file or a table of instances unpacks its bags into the cache again.
        rows = replace(rows, source=read_bag_table(rows.source, run.task.columns, features=run.task.features).path)
    checked = _sample(rows, "val", check_bags)
    calibration = _sample(rows, "train", CALIBRATION_IMAGES).paths if run.recipe and precision in (AUTO, "int8") else []
    validation = Validation(checked.paths, lambda it: mean_auroc(checked.given[: len(it)], it), calibration)
    return export_bundle(run.load_model(), validation, output, engine=engine, precision=precision, overwrite=overwrite)


def _sample(data: Manifest, split: str, count: int) -> Manifest:
    """Rows taken in turn from each pattern of labels, so that even the first few hold the rare classes."""
    rows = np.random.default_rng(0).permutation(data.rows_in(split))
    taken: Counter[bytes] = Counter()
    turns = []
    for pattern in data.given[rows] == 1:
        taken[pattern.tobytes()] += 1
        turns.append(taken[pattern.tobytes()])
    sample = data.select(rows[np.argsort(turns, kind="stable")[:count]])
    if missing := [path for path in sample.paths if not path.is_file()]:
        raise MilpeError(f"{missing[0]}: is gone, and export needs the {split} files; if they moved, pass --data")
    return sample
