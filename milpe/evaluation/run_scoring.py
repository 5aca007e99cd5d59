"""Scores a run as training did, through the feature cache."""

import logging
from collections.abc import Iterator
from dataclasses import replace

from milpe.data.manifest import Manifest
from milpe.run import Run
from milpe.training.loop import Network, score_bags
from milpe.training.preparation import load_bags, training_device
from milpe_runtime.arrays import Floats
from milpe_runtime.errors import MilpeError
from milpe_runtime.names import AUTO

logger = logging.getLogger(__name__)


def score_run(run: Run, data: Manifest) -> Iterator[tuple[Floats, Floats]]:
    model = run.load_model()
    precision = "fp32" if run.settings.precision == "fp32" else AUTO  # this host may lack what training used
    settings = replace(run.settings, device=AUTO, precision=precision)
    bags, _ = load_bags(data, settings, model.extractor, run.feature_width)
    network = Network(model.extractor if settings.end_to_end else None, model.head)
    return score_bags(network.to(training_device(AUTO)), bags, range(len(data)))


def without_training_patients(run: Run, data: Manifest) -> Manifest:
    """Leave out the files that the run was fitted to, and those files' patients."""
    used = run.load_data()
    seen = {path.resolve() for path, split in zip(used.paths, used.splits or [], strict=True) if split != "test"}
    known = {patient for patient, path in zip(data.patients, data.paths, strict=True) if path.resolve() in seen}
    rows = [row for row, patient in enumerate(data.patients) if patient not in known]
    if not rows:
        raise MilpeError(f"{data.source}: the run was trained on these patients; to score them anyway, pass --split")
    if len(rows) < len(data):
        logger.info("%s: %d rows are left out, as the run was trained on them", data.source, len(data) - len(rows))
    return data.select(rows)
