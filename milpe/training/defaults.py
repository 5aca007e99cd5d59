"""The settings whose default depends on the extractor or the data."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from milpe.data.manifest import Manifest
from milpe.models.flat_images import SIDE
from milpe.settings import FLAT_IMAGES, PLAIN_MNIST, Settings
from milpe_runtime.errors import InputError
from milpe_runtime.feature_files import read_features
from milpe_runtime.images.read import read_image

_IMAGES_CHECKED_FOR_COLOUR = 16
_PATIENCE_STEPS = 1000


def with_feature_defaults(settings: Settings, data: Manifest) -> Settings:
    """Those that shape the bags."""
    if not data.has_images and settings.extractor != FLAT_IMAGES:
        holds_pixels = data.from_mipl_file and read_features(data.paths[0]).shape[1] == SIDE**2
        settings = replace(settings, extractor=FLAT_IMAGES if holds_pixels else "none")
    return replace(
        settings,
        patch=settings.patch or (28 if settings.end_to_end else 512),
        channels=settings.channels or (3 if data.has_images and _has_colour(data) else 1),
    )


def with_training_defaults(settings: Settings, data: Manifest, width: int) -> Settings:
    """Chosen by patient-wise cross-validation on training and validation radiographs, and on MNIST lists."""
    bags, is_partial = len(data), data.candidates is not None
    spread, rate, position_rate = 1.0, 1e-3 if settings.model == "abmil" else 2e-4, 0.01
    if settings.end_to_end:
        spread, rate, position_rate = 0, 1e-4 if settings.extractor == PLAIN_MNIST else 1e-3, 0.005
    elif settings.extractor == FLAT_IMAGES or (is_partial and settings.extractor == "none"):
        rate, position_rate = 2e-3, 0.005
    elif settings.position == "modulated":  # the cells must learn before the shared weights can memorise the bags
        spread, rate, position_rate = 0.3, min(0.05 / width, 1e-3), 0.05
    elif settings.position in ("sinusoidal", "sinusoidal-2d") and settings.extractor != "none":
        spread, rate = 0.15, 2e-4  # beside a code whose spread is 0.7, attention then settles on positions first
    fewest = 32 if settings.model == "fastmipl" else 16 if is_partial else 8  # it trains on its batch's statistics
    batch_size = settings.batch_size or (
        5 if settings.end_to_end and fewest == 8 else int(np.clip(bags // 50, fewest, 64))
    )
    # Such features are measurements, and ABMIL has no layer to embed them. Below 32, a ReLU loses too much of them.
    needs_embedding = (settings.model, settings.extractor) == ("abmil", "none") and 32 <= width < 256
    defaults: dict[str, Any] = {
        "blank_start": width < 256,  # a wide classifier starts small, and its noise delays overfitting
        "epochs": 30 if is_partial else 200,
        "anneal": is_partial,
        "trunk": 2 if settings.extractor == PLAIN_MNIST else int(needs_embedding),
        "feature_spread": spread,
        "learning_rate": rate,
        "position_learning_rate": position_rate,
        "batch_size": batch_size,
        "patience": int(np.clip(_PATIENCE_STEPS * batch_size / bags, 5, 20)),
    }
    return replace(settings, **{name: value for name, value in defaults.items() if getattr(settings, name) is None})


def _has_colour(data: Manifest) -> bool:
    """Grey saved as RGB, with or without a little JPEG fringing or a coloured mark, counts as grey."""
    sample = data.select(np.argsort(data.names)[:: -(-len(data) // _IMAGES_CHECKED_FOR_COLOUR)])
    coloured = 0
    for path in sample.paths:
        with suppress(InputError):  # reported later, with the other bad rows
            coloured += np.mean(np.ptp(read_image(path, channels=3)[::4, ::4], axis=2) > 8) > 0.01
    return bool(coloured > len(sample) // 8)
