"""`milpe train` and `milpe extract`."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from milpe.data.manifest import read_manifest, read_unlabelled
from milpe.data.splits import SPLITS
from milpe.models.head import build_aggregator
from milpe.reports.evaluation import write_evaluation_report
from milpe.run import RUN_FORMAT, Run
from milpe.settings import Settings
from milpe.training.defaults import with_feature_defaults
from milpe.training.fitting import fit_model
from milpe.training.preparation import new_extractor, prepare, prepare_images, training_device
from milpe_runtime.errors import MilpeError
from milpe_runtime.storage import PathLike, new_folder, require_free


def train(data: PathLike, output: PathLike, *, overwrite: bool = False, **options: Any) -> Run:
    """Train on a manifest and write the run. `options` are the fields of `Settings`."""
    settings = Settings(**options)
    # Whatever can be refused is refused before the long work.
    training_device(settings.device)
    largest = build_aggregator(settings.model, 8, 2, settings.model_options).max_instances
    require_free(Path(output), RUN_FORMAT.file, overwrite)
    manifest = read_manifest(data, settings.labels, settings.index, for_training=True).with_splits()

    settings = with_feature_defaults(settings, manifest)
    extractor = new_extractor(settings) if manifest.has_images else None
    prepared = prepare(manifest, settings, extractor)
    fitted = fit_model(settings, prepared)
    summaries = {split: fitted.summary(split) for split in SPLITS[1:] if len(manifest.rows_in(split))}
    with new_folder(Path(output), RUN_FORMAT.file, overwrite) as draft:
        run = Run(
            folder=draft,
            settings=fitted.settings,
            task=manifest.task,
            recipe=prepared.recipe,
            feature_width=fitted.width,
            bags=replace(prepared.format, largest=largest),
            thresholds=fitted.thresholds,
            features_from=prepared.features_from,
            data_fingerprint=manifest.fingerprint,
        )
        run.save(fitted.network.extractor or extractor, fitted.network.head, manifest)
        report = {"model": run.summary, "splits": summaries, "history": list(map(asdict, fitted.history))}
        write_evaluation_report(draft, report | {"settled": fitted.settled_labels()})
    return Run.open(output)


def extract(data: PathLike, *, ray: str | None = None, **options: Any) -> int:
    """Fill the feature cache for every image of a manifest, labelled or not, and return their number."""
    manifest = read_unlabelled(data)
    settings = with_feature_defaults(Settings(**options), manifest)
    if not manifest.has_images or settings.end_to_end:
        raise MilpeError(f"{data}: there is nothing to extract, as that needs images and a frozen extractor")
    prepare_images(manifest, settings, new_extractor(settings), ray)
    return len(manifest)
