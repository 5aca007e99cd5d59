"""From settings and a manifest to an extractor and the bags that the network is trained on."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from milpe.data.bags import Bags
from milpe.data.feature_cache import cached_features
from milpe.data.manifest import Manifest
from milpe.models.head import Head
from milpe.settings import Settings
from milpe_export.extraction import FastExtractor
from milpe_export.model import PixelModel
from milpe_runtime.errors import EngineError, InputError
from milpe_runtime.feature_files import read_features
from milpe_runtime.images.read import read_image
from milpe_runtime.images.recipe import Recipe
from milpe_runtime.names import AUTO

_IMAGES_CHECKED_FOR_COLOUR = 16
_BAGS_FOR_STATISTICS = 2000
_PATIENCE_STEPS = 1000


def with_defaults(settings: Settings, data: Manifest) -> Settings:
    """Fill in the settings whose default depends on the extractor or the data."""
    if not data.has_images:
        settings = replace(settings, extractor="none")
    # Chosen by patient-wise cross-validation on radiographs. Beside the position code, whose entries have a spread
    # of 0.7, small features make attention settle on positions before it can memorise images.
    is_frozen = data.has_images and not settings.end_to_end
    spread = settings.feature_spread or (0.15 if is_frozen and settings.position != "none" else 1.0)
    rate = 1e-4 if settings.end_to_end else 1e-3 if settings.model == "abmil" and spread >= 1 else 2e-4
    batch_size = settings.batch_size or (5 if settings.end_to_end else int(np.clip(len(data) // 50, 8, 64)))
    return replace(
        settings,
        patch=settings.patch or (28 if settings.end_to_end else 512),
        channels=settings.channels or (3 if data.has_images and _has_colour(data) else 1),
        feature_spread=spread,
        learning_rate=settings.learning_rate or rate,
        batch_size=batch_size,
        patience=settings.patience or int(np.clip(_PATIENCE_STEPS * batch_size / len(data), 5, 20)),
    )


def recipe_for(settings: Settings) -> Recipe:
    assert settings.patch and settings.channels  # noqa: PT018
    return Recipe(*settings.grid, settings.patch, settings.channels, settings.intensity)


def training_device(name: str) -> torch.device:
    if name == AUTO:
        name = "cuda" if torch.cuda.is_available() else "cpu"
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise EngineError(f"PyTorch finds no {name} device; `milpe doctor` says why")
    return device


def load_bags(
    data: Manifest, settings: Settings, extractor: PixelModel | None, width: int | None
) -> tuple[Bags, str | None]:
    """Ready features, patches or cached features; and, for the last, what extracted them."""
    if extractor is None or width is None:
        return Bags(data, data.paths, partial(read_features, width=width)), None
    recipe = recipe_for(settings)
    if settings.end_to_end:
        return Bags(data, data.paths, recipe.patches), None
    fast = FastExtractor(extractor, recipe, width, settings.precision, settings.device)
    return Bags(data, cached_features(fast, data), np.load), str(fast.variant)


def standardise(head: Head, bags: Bags, rows: np.ndarray, spread: float, each_feature: bool) -> None:
    """Centre and scale the head's input by the training bags, so that its units do not matter.

    Ready features may each have their own unit. An extractor's share one, and scaling its near-dead channels up
    would only magnify the rounding of a lower precision.
    """
    sample = rows[:: -(-len(rows) // _BAGS_FOR_STATISTICS)]
    means, variances = np.stack([(bags[row].mean(0, np.float64), bags[row].var(0, np.float64)) for row in sample], 1)
    variance = variances.mean(0) + means.var(0)
    typical = np.median(variance[variance > 0]) if variance.any() else 1.0
    variance = np.maximum(variance, typical / 100) if each_feature else np.full_like(variance, variance.mean() or 1)
    head.centre.copy_(torch.from_numpy(means.mean(0)))
    head.scale.copy_(torch.from_numpy(spread / np.sqrt(variance)))


def _has_colour(data: Manifest) -> bool:
    """Grey saved as RGB, with or without a little JPEG fringing or a coloured mark, counts as grey."""
    sample = data.select(np.argsort(data.names)[:: -(-len(data) // _IMAGES_CHECKED_FOR_COLOUR)])
    coloured = 0
    for path in sample.paths:
        with suppress(InputError):  # reported later, with the other bad rows
            coloured += np.mean(np.ptp(read_image(path, channels=3)[::4, ::4], axis=2) > 8) > 0.01
    return bool(coloured > len(sample) // 8)
