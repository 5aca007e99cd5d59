"""`milpe compare`: methods with and without positions, accuracy beside latency."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from milpe.benchmarks.aggregators import head_latencies
from milpe.data.findings import read_findings
from milpe.data.manifest import Manifest, read_manifest
from milpe.data.tables import refuse
from milpe.evaluation import metrics
from milpe.evaluation.localisation import localisation
from milpe.models.building import build_head, reads_places
from milpe.reports.comparison import write_comparison_report
from milpe.settings import Settings
from milpe.training.defaults import with_feature_defaults
from milpe.training.fitting import fit_model
from milpe.training.preparation import Prepared, new_extractor, prepare
from milpe.workers import run_jobs
from milpe_export.progress import progress
from milpe_runtime.arrays import Floats
from milpe_runtime.errors import MilpeError
from milpe_runtime.storage import PathLike

Arm = tuple[str, str]
"""A model and a position encoding."""


def compare(
    data: PathLike,
    output: PathLike | None = None,
    *,
    models: Sequence[str] = ("abmil", "transmil"),
    positions: Sequence[str] = ("sinusoidal", "modulated"),
    folds: int | None = None,
    seeds: int = 1,
    findings: PathLike | None = None,
    workers: int | None = None,
    ray: str | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Train each model with no encoding and with each of `positions`. `options` are the fields of `Settings`.

    Each is scored on the test split or, with `folds`, on every row while its patient is held out.
    """
    if seeds < 1 or not models or not 2 <= (folds or 2) <= 100:
        raise MilpeError("a comparison needs a model, at least 1 seed, and 2 to 100 folds")
    manifest = read_manifest(data, Settings(**options).labels, options.get("index"))
    if np.isnan(manifest.targets).all(1).any():
        raise MilpeError(f"{data}: a comparison needs each row's true class, beside its candidates")
    deals = manifest.folds(folds) if folds else [manifest.with_splits()]
    for deal in deals:
        refuse(manifest.source, [it for split in ("train", "val", "test") for it in deal.one_class_problems(split)])
    shared = with_feature_defaults(Settings(**options), manifest)
    arms = {it: replace(shared, model=it[0], position=it[1]) for it in product(models, ["none", *positions])}
    if output:
        Path(output).mkdir(parents=True, exist_ok=True)
    prepared = _prepare(deals[0], arms, ray)
    first = next(iter(prepared.values()))
    located = read_findings(findings, manifest, first.recipe, first.bags.sizes) if findings else {}

    keys = list(product(arms, range(seeds), range(len(deals))))
    jobs = [
        (replace(arms[arm], seed=shared.seed + seed), replace(prepared[arm], data=deals[fold]))
        for arm, seed, fold in keys
    ]
    scores = {arm: np.zeros((seeds, *manifest.targets.shape), np.float32) for arm in arms}
    attention: dict[Arm, list[dict[str, Floats]]] = {arm: [{} for _ in range(seeds)] for arm in arms}
    heads = {}
    for index, (results, settings, width) in progress(
        run_jobs(_train, jobs, workers, ray), "training", len(jobs), "model"
    ):
        arm, seed, fold = keys[index]
        for row, (probabilities, bag_attention) in zip(deals[fold].rows_in("test"), results, strict=True):
            scores[arm][seed, row] = probabilities
            if any(manifest.names[row] in bags for bags in located.values()):
                attention[arm][seed][manifest.names[row]] = bag_attention
        heads[arm] = build_head(settings, manifest.task, width, first.recipe, prepared[arm].format).eval(), width

    bag_size = int(np.median(first.bags.sizes))
    latencies = head_latencies(heads, bag_size)
    tested = [deal.rows_in("test") for deal in deals]
    rows = []
    for arm in arms:
        resampled, plain = (_resampled(scores[it], manifest, tested) for it in (arm, (arm[0], "none")))
        by_seed = [np.mean([metrics.mean_auroc(manifest.targets[it], own[it]) for it in tested]) for own in scores[arm]]
        rows.append(
            {"model": arm[0], "position": arm[1], "auroc": float(np.mean(by_seed))}
            | {"interval": metrics.interval(resampled), "quartiles_over_seeds": metrics.quartiles(by_seed)}
            | {"accuracy": _accuracy(scores[arm], manifest, np.concatenate(tested))}
            | {"against_none": None if arm[1] == "none" else metrics.gain_test(resampled - plain)}
            | {"latency_ms": latencies[arm].p50_ms, "localisation": localisation(located, attention[arm])}
        )
    about = {"labels": manifest.task.columns, "bags": sum(map(len, tested)), "bag_size": bag_size}
    report = {**about, "folds": folds, "seeds": seeds, "rows": rows}
    if output:
        write_comparison_report(Path(output), report)
    return report


def _prepare(data: Manifest, arms: dict[Arm, Settings], ray: str | None) -> dict[Arm, Prepared]:
    """Once for images. Ready features are read with their coordinates for the arms that use them."""
    kinds = {arm: not data.has_images and reads_places(settings) for arm, settings in arms.items()}
    ready = {
        kind: prepare(data, settings, new_extractor(settings) if data.has_images else None, ray)
        for kind, settings in {kinds[arm]: settings for arm, settings in arms.items()}.items()
    }
    return {arm: ready[kind] for arm, kind in kinds.items()}


def _train(job: tuple[Settings, Prepared]) -> tuple[list[tuple[Floats, Floats]], Settings, int]:
    fitted = fit_model(*job)
    return fitted.scores("test"), fitted.settings, fitted.width


def _resampled(scores: Floats, data: Manifest, folds: Sequence[np.ndarray]) -> metrics.Array:
    """AUROC for each resample of patients, averaged over seeds and folds. Every arm gets the same resamples.

    Folds are scored apart, as their models' probabilities need not be on one scale.
    """
    areas = [
        metrics.bootstrap_auroc(data.targets[rows], own[rows], [data.patients[row] for row in rows], seed=fold)
        for own in scores
        for fold, rows in enumerate(folds)
    ]
    resampled: metrics.Array = np.mean(areas, (0, 2))
    return resampled


def _accuracy(scores: Floats, data: Manifest, rows: np.ndarray) -> float:
    """Of the likeliest answer."""
    scores, targets = scores[:, rows], data.targets[rows]
    if data.task.exclusive:
        return float(np.mean(scores.argmax(-1) == targets.argmax(-1)))
    return float(np.mean(((scores >= 0.5) == targets)[:, targets >= 0]))
