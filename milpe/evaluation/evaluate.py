"""`milpe evaluate`: a run's or a bundle's report on labelled data."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from milpe.data.findings import read_findings
from milpe.data.labels import Task
from milpe.data.manifest import Manifest, read_manifest
from milpe.data.splits import SPLITS
from milpe.data.tables import refuse
from milpe.evaluation.localisation import localisation
from milpe.evaluation.metrics import bootstrap_auroc, gain_test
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

if TYPE_CHECKING:
    from milpe.run import Run


def evaluate(
    model: PathLike,
    data: PathLike,
    output: PathLike | None = None,
    *,
    split: str = AUTO,
    against: PathLike | None = None,
    findings: PathLike | None = None,
    index: PathLike | None = None,
) -> dict[str, Any]:
    """Return the report, and write it into the folder `output` if one is given.

    By default the rows are the test split. A table with no splits is scored whole, less the rows trained on.
    `against` is a second run or bundle, for a paired test. `findings` is a table of boxes or positive instances.
    """
    require_choice("split", split, (AUTO, *SPLITS, "all"))
    models = [open_stored(it) for it in (model, against) if it]
    (about, task), *others = map(_describe, models)
    if any((other.outputs, other.features) != (task.outputs, task.features) for _, other in others):
        raise MilpeError(f"{against}: does not predict the same labels from the same columns as {model}")
    chosen, rows = _choose_rows(read_manifest(data, task, index), split, about["data_fingerprint"])
    for stored in models:
        if split == AUTO and not isinstance(stored, Bundle):
            rows = _runs().without_training_patients(stored, rows)

    results, *other_results = (
        list(_score_bundle(it, rows) if isinstance(it, Bundle) else _runs().score_run(it, rows)) for it in models
    )
    report = {"model": about, "splits": {chosen: summarise(rows, results, models[0].recipe, models[0].thresholds)}}
    if other_results:
        first, second = (
            bootstrap_auroc(rows.targets, np.stack([scores for scores, _ in it]), rows.patients)
            for it in (results, *other_results)
        )
        report["against"] = dict(zip(task.outputs, map(gain_test, (first - second).T), strict=True))
    if findings:
        located = read_findings(findings, rows, models[0].recipe, np.array([it.size for _, it in results]))
        attention = {name: it.ravel() for name, (_, it) in zip(rows.names, results, strict=True)}
        report["localisation"] = localisation(located, [attention])
    if output:
        write_evaluation_report(Path(output), report)
    return report


def _runs() -> Any:
    from milpe.evaluation import run_scoring  # imports torch, which a bundle does not need

    return run_scoring


def _describe(stored: "Run | Bundle") -> tuple[dict[str, Any], Task]:
    if isinstance(stored, Bundle):
        columns = stored.model["label_columns"], stored.model.get("feature_columns", [])
        return stored.model, Task(stored.task, stored.labels, *columns)
    return stored.summary, stored.task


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
