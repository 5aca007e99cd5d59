"""From bags to a calibrated model. Training, comparison and reproduction all come through here."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from milpe.data.bags import Bags
from milpe.data.manifest import Manifest
from milpe.evaluation.summary import summarise
from milpe.models.building import build_head
from milpe.models.extractors import feature_width
from milpe.models.head import Head
from milpe.settings import AUTO_POSITIONS, Settings
from milpe.training.calibration import fit_calibration, youden_threshold
from milpe.training.defaults import with_training_defaults
from milpe.training.loop import fit
from milpe.training.network import Network
from milpe.training.objectives import Objective, objective_for
from milpe.training.preparation import Prepared, new_extractor, seeded, training_device
from milpe.training.stopping import ByLikelihood, Epoch, Stopping
from milpe_runtime.arrays import Floats
from milpe_runtime.errors import MilpeError
from milpe_runtime.names import AUTO

_BAGS_FOR_STATISTICS = 2000


@dataclass(frozen=True)
class Fitted:
    settings: Settings
    """With every default filled in."""
    prepared: Prepared
    network: Network
    width: int
    thresholds: list[float]
    history: list[Epoch]
    merit: tuple[float, float]
    """Of the epoch that was kept."""

    def scores(self, split: str) -> list[tuple[Floats, Floats]]:
        return list(self.network.score(self.prepared.bags, self.prepared.data.rows_in(split)))

    def settled_labels(self) -> list[dict[str, Any]]:
        """For each training row with several candidates, the one that the model finds likeliest."""
        data = self.prepared.data
        rows = [row for row in data.rows_in("train") if data.candidates is not None and data.given[row].sum() > 1]
        settled = []
        for row, (probabilities, _) in zip(rows, self.network.score(self.prepared.bags, rows), strict=True):
            chances = (probabilities + 1e-30) * data.given[row]
            names = [
                name for name, is_candidate in zip(data.task.outputs, data.given[row], strict=True) if is_candidate
            ]
            label = {"label": data.task.outputs[chances.argmax()], "confidence": float(chances.max() / chances.sum())}
            settled.append({"row": data.row_numbers[row], "candidates": names, **label})
        return settled

    def summary(self, split: str) -> dict[str, Any]:
        data = self.prepared.data
        rows = data.rows_in(split)
        scores = self.network.score(self.prepared.bags, rows)
        return summarise(data.select(rows), scores, self.prepared.recipe, self.thresholds)


def fit_model(
    settings: Settings, prepared: Prepared, rule: type[Stopping] | None = None, objective: type[Objective] | None = None
) -> Fitted:
    if settings.position == AUTO:
        # Where position carries nothing, an encoding is only a further way to memorise the training bags.
        models = (fit_model(replace(settings, position=it), prepared, rule, objective) for it in AUTO_POSITIONS)
        return max(models, key=lambda fitted: fitted.merit)
    data, bags, recipe, device = prepared.data, prepared.bags, prepared.recipe, training_device(settings.device)
    extractor = new_extractor(settings) if settings.end_to_end else None
    width = feature_width(extractor, recipe) if extractor and recipe else bags.instance_shape[0]
    settings = with_training_defaults(settings, data, width)
    assert settings.patience
    stopping = (rule or (Stopping if data.candidates is None else ByLikelihood))(settings.patience)
    with seeded(settings.seed, device):
        head = build_head(settings, data.task, width, recipe, prepared.format)
        if (largest := bags.sizes.max()) > (limit := head.head.aggregator.max_instances):
            name = data.names[bags.sizes.argmax()]
            raise MilpeError(f"{name}: has {largest:,} instances, over {settings.model}'s limit of {limit:,}")
        if settings.blank_start:
            head.head.aggregator.start_blank()
        network = Network(extractor, head).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        if settings.feature_spread:
            rows = data.rows_in("train")
            sample = (network.features(bags[row]) for row in rows[:: -(-len(rows) // _BAGS_FOR_STATISTICS)])
            _standardise(head.head, sample, settings.feature_spread, each_feature=settings.extractor == "none")
        fit(network, bags, data, settings, (objective or objective_for(data))(data, device), stopping)
    network.to(memory_format=torch.contiguous_format)
    return Fitted(
        settings,
        prepared,
        network,
        width,
        _calibrate(network, bags, data),
        stopping.history,
        stopping.merit(stopping.history[stopping.best]),
    )


def _standardise(head: Head, bags: Iterable[Floats], spread: float, each_feature: bool) -> None:
    """Centre and scale the head's input by the training bags, so that its units do not matter.

    Ready features may each have their own unit. An extractor's share one, and scaling its near-dead channels up
    would only magnify the rounding of a lower precision.
    """
    sample = (bag[:, : head.width] for bag in bags)
    means, variances = np.stack([(bag.mean(0, np.float64), bag.var(0, np.float64)) for bag in sample], 1)
    variance = variances.mean(0) + means.var(0)
    typical = np.median(variance[variance > 0]) if variance.any() else 1.0
    variance = np.maximum(variance, typical / 100) if each_feature else np.full_like(variance, variance.mean() or 1)
    head.centre.copy_(torch.from_numpy(means.mean(0)))
    head.scale.copy_(torch.from_numpy(spread / np.sqrt(variance)))


def _calibrate(network: Network, bags: Bags, data: Manifest) -> list[float]:
    """Fit the head's calibration on the validation split, and return the thresholds chosen there."""
    rows = data.rows_in("val")
    if not len(rows):
        return [] if data.task.exclusive else [0.5] * len(data.task.outputs)
    slope, intercept = fit_calibration(network.logits(bags, rows), data.given[rows], data.task.exclusive)
    network.head.slope.copy_(torch.from_numpy(slope))
    network.head.intercept.copy_(torch.from_numpy(intercept))
    if data.task.exclusive:
        return []
    probabilities = np.stack([scores for scores, _ in network.score(bags, rows)])
    return [youden_threshold(*label) for label in zip(data.targets[rows].T, probabilities.T, strict=True)]
