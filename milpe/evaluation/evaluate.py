"""`milpe evaluate`: a run's or a bundle's report on labelled data."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from milpe.data.labels import Task
from milpe.data.manifest import Manifest, read_manifest
from milpe.data.splits import SPLITS
from milpe.data.tables import refuse
from milpe.evaluation.summary import summarise
from milpe.reports.evaluation import write_evaluation_report
from milpe.stored import open_stored
from milpe_export.progress import progress
from milpe_runtime.arrays import Floats
from milpe_runtime.bundle import Bundle
from milpe_runtime.errors import MilpeError, require_choice
from milpe_runtime.names import AUTO
from milpe_runtime.predictor import Predictor
from milpe_runtime.storage import PathLike

logger = logging.getLogger(__name__)


def evaluate(model: PathLike, data: PathLike, output: PathLike | None = None, *, split: str = AUTO) -> dict[str, Any]:
    """Return the report, and write it into the folder `output` if one is given.

    By default the rows are the test split. A table with no splits is scored whole, less the rows trained on.
    """
    require_choice("split", split, (AUTO, *SPLITS, "all"))
    stored = open_stored(model)
    if isinstance(stored, Bundle):
        about = stored.model
        manifest = read_manifest(data, Task(stored.task, stored.labels, about["label_columns"]))
        split, rows = _choose_rows(manifest, split, about["data_fingerprint"])
        results = _score_bundle(stored, rows)
    else:
        from milpe.evaluation.run_scoring import score_run, without_training_patients  # these need torch

        about = stored.summary
        chosen, rows = _choose_rows(read_manifest(data, stored.task), split, stored.data_fingerprint)
        if split == AUTO:
            rows = without_training_patients(stored, rows)
        split, results = chosen, score_run(stored, rows)
    report = {"model": about, "splits": {split: summarise(rows, results, stored.recipe, stored.thresholds)}}
    if output:
        write_evaluation_report(Path(output), report)
    return report


def _choose_rows(data: Manifest, split: str, trained_on: str) -> tuple[str, Manifest]:
    if data.fingerprint == trained_on:
        data = data.with_splits()  # the same deal as in training
    if split == AUTO:
        split = "test" if data.splits else "all"
    if split == "all":
        return split, data
    if not len(rows := data.rows_in(split)):
        raise MilpeError(f"{data.source}: has no rows in the {split} split; choose others with --split")
    return split, data.select(rows)


def _score_bundle(bundle: Bundle, data: Manifest) -> Iterator[tuple[Floats, Floats]]:
    """Leaving an unreadable file out would bias the figures, so any one is an error."""
    problems = []
    with Predictor(bundle) as predictor:
        results = progress(predictor.predict_many(data.paths), "scoring", len(data))
        for number, result in zip(data.row_numbers, results, strict=True):
            if result.error:
                problems.append(f"row {number}: {result.error}")
            else:
                yield np.array(list(result.probabilities.values()), np.float32), result.attention
    refuse(data.source, problems)
