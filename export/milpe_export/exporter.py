"""Writes a bundle, tries each way of running it, and keeps what passes."""

import logging
from pathlib import Path

from milpe_export.graphs import write_aggregator, write_extractor
from milpe_export.model import Model
from milpe_export.trials import Trials, plan
from milpe_export.verification import Validation
from milpe_runtime.bundle import BUNDLE_FORMAT, Bundle
from milpe_runtime.names import AUTO
from milpe_runtime.storage import PathLike, new_folder

logger = logging.getLogger(__name__)


def export_bundle(
    model: Model,
    validation: Validation,
    folder: PathLike,
    *,
    engine: str = AUTO,
    precision: str = AUTO,
    overwrite: bool = False,
) -> Bundle:
    """Raises `FidelityError`, and writes nothing, unless something that fits `engine` and `precision` passes."""
    wanted = plan(model, engine, precision)
    with new_folder(Path(folder), BUNDLE_FORMAT.file, overwrite) as draft:
        logger.info("writing the graphs")
        write_aggregator(model.head, model.feature_width, draft)
        if model.extractor and model.recipe:
            write_extractor(model.extractor, model.recipe, draft)
        checks = Trials(model, validation, draft).run(wanted)
        Bundle(
            folder=draft,
            task=model.task,
            labels=model.labels,
            thresholds=model.thresholds,
            recipe=model.recipe,
            feature_width=model.feature_width,
            bags=model.bags,
            model=model.description,
            has_uncertainty=model.has_uncertainty,
            engine=engine,
            precision=precision,
            checks=checks,
        ).seal()
    return Bundle.open(folder)
