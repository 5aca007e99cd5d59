"""Scores a run as training did, through the feature cache."""

import logging
from collections.abc import Iterator
from dataclasses import replace

from milpe.data.bags import Bags
from milpe.data.manifest import Manifest
from milpe.models.head import Calibrated
from milpe.run import Run
from milpe.training.network import Network
from milpe.training.preparation import prepare_images, training_device
from milpe_runtime.arrays import Floats
from milpe_runtime.errors import MilpeError
from milpe_runtime.names import AUTO

logger = logging.getLogger(__name__)


def score_run(run: Run, data: Manifest) -> Iterator[tuple[Floats, Floats]]:
    model = run.load_model()
    if model.extractor:
        precision = "fp32" if run.settings.precision == "fp32" else AUTO  # this host may lack what training used
        bags = prepare_images(data, replace(run.settings, device=AUTO, precision=precision), model.extractor).bags
    else:
        bags = Bags.checked(data, model.features)
    assert isinstance(model.head, Calibrated)
    network = Network(model.extractor if run.settings.end_to_end else None, model.head)
    return network.to(training_device(AUTO)).score(bags, range(len(data)))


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
