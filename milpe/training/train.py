"""`milpe train` and `milpe extract`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch

from milpe.data.bags import Bags
from milpe.data.manifest import Manifest, read_manifest, read_unlabelled
from milpe.data.splits import SPLITS
from milpe.data.tables import refuse
from milpe.evaluation.summary import summarise
from milpe.models.extractors import build_extractor, feature_width
from milpe.models.head import Calibrated
from milpe.reports.evaluation import write_evaluation_report
from milpe.run import RUN_FORMAT, Run, build_head
from milpe.settings import Settings
from milpe.training.calibration import fit_calibration, youden_threshold
from milpe.training.loop import Network, fit, score_bags
from milpe.training.preparation import load_bags, recipe_for, standardise, training_device, with_defaults
from milpe_export.model import PixelModel
from milpe_runtime.errors import MilpeError
from milpe_runtime.storage import PathLike, new_folder, require_free


def train(data: PathLike, output: PathLike, *, overwrite: bool = False, **options: Any) -> Run:
    """Train on a manifest and write the run. `options` are the fields of `Settings`."""
    settings = Settings(**options)
    device = training_device(settings.device)
    require_free(Path(output), RUN_FORMAT.file, overwrite)
    manifest = read_manifest(data, settings.labels).with_splits()
    refuse(manifest.source, manifest.one_class_problems("train") + manifest.one_class_problems("val"))
    settings = with_defaults(settings, manifest)
    recipe = recipe_for(settings) if manifest.has_images else None

    with _seeded(settings.seed, device):
        extractor, width = _extractor(settings) if recipe else (None, None)
        bags, features_from = load_bags(manifest, settings, extractor, width)
        width = width or bags.instance_shape[0]
        torch.manual_seed(settings.seed)  # the head must not depend on whether the cache was warm
        head = build_head(settings, manifest.task, width)
        trained_extractor = extractor if settings.end_to_end else None
        if not settings.end_to_end:
            standardise(
                head.head, bags, manifest.rows_in("train"), settings.feature_spread or 1, each_feature=not recipe
            )
        network = Network(trained_extractor, head.head).to(device)
        history = fit(network, bags, manifest, settings)

    calibrated = Network(trained_extractor, head).to(device)
    thresholds = _calibrate(head, network, calibrated, bags, manifest)
    held_out = {split: rows for split in SPLITS[1:] if len(rows := manifest.rows_in(split))}
    summaries = {
        split: summarise(manifest.select(rows), score_bags(calibrated, bags, rows), recipe, thresholds)
        for split, rows in held_out.items()
    }
    bag_size = int(bags.sizes[0]) if not recipe and len(set(bags.sizes)) == 1 else None
    with new_folder(Path(output), RUN_FORMAT.file, overwrite) as draft:
        run = Run(
            draft, settings, manifest.task, recipe, width, bag_size, thresholds, features_from, manifest.fingerprint
        )
        run.save(extractor, head, manifest)
        report = {"model": run.summary, "splits": summaries, "history": list(map(asdict, history))}
        write_evaluation_report(draft, report)
    return Run.open(output)


def extract(data: PathLike, **options: Any) -> int:
    """Fill the feature cache for every image of a manifest, labelled or not, and return their number."""
    manifest = read_unlabelled(data)
    settings = with_defaults(Settings(**options), manifest)
    if not manifest.has_images or settings.end_to_end:
        raise MilpeError(f"{data}: there is nothing to extract, as that needs images and a frozen extractor")
    with _seeded(settings.seed, torch.device("cpu")):
        load_bags(manifest, settings, *_extractor(settings))
    return len(manifest)


def _extractor(settings: Settings) -> tuple[PixelModel, int]:
    extractor = build_extractor(settings.extractor, recipe_for(settings), settings.weights)
    return extractor, feature_width(extractor, recipe_for(settings))


def _calibrate(head: Calibrated, raw: Network, calibrated: Network, bags: Bags, data: Manifest) -> list[float]:
    """Fit the head's calibration on the validation split, and return the thresholds chosen there."""
    rows = data.rows_in("val")
    logits = np.stack([logits for logits, _ in score_bags(raw, bags, rows)])
    slope, intercept = fit_calibration(logits, data.targets[rows], data.task.exclusive)
    head.slope.copy_(torch.from_numpy(slope))
    head.intercept.copy_(torch.from_numpy(intercept))
    if data.task.exclusive:
        return []
    probabilities = np.stack([scores for scores, _ in score_bags(calibrated, bags, rows)])
    return [youden_threshold(*label) for label in zip(data.targets[rows].T, probabilities.T, strict=True)]


@contextmanager
def _seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Make the block repeatable, and leave the caller's random state and settings as they were."""
    on_gpu = device.type == "cuda"
    mode = torch.get_deterministic_debug_mode()
    with torch.random.fork_rng([device] if on_gpu else []):
        torch.manual_seed(seed)
        if on_gpu:
            torch.set_deterministic_debug_mode("warn")
        try:
            yield
        finally:
            if on_gpu:
                torch.set_deterministic_debug_mode(mode)
