"""From settings and a manifest to an extractor and the bags that the network is trained on."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial

import torch

from milpe.data.bags import Bags
from milpe.data.feature_cache import cached_features
from milpe.data.manifest import Manifest
from milpe.models.building import reads_places
from milpe.models.extractors import build_extractor, feature_width
from milpe.settings import Settings
from milpe_export.extraction import FastExtractor
from milpe_export.model import PixelModel
from milpe_runtime.errors import EngineError, InputError
from milpe_runtime.feature_files import BagFormat, holds_coordinates, read_features
from milpe_runtime.images.recipe import Recipe
from milpe_runtime.names import AUTO


@dataclass(frozen=True)
class Prepared:
    """A manifest's rows as bags: ready features, patches or cached features."""

    data: Manifest
    bags: Bags
    recipe: Recipe | None = None
    format: BagFormat = field(default_factory=BagFormat)
    features_from: str | None = None
    """The engine and precision that extracted them."""


def prepare(data: Manifest, settings: Settings, extractor: PixelModel | None, ray: str | None = None) -> Prepared:
    """For training. Coordinates are read where the files have them and the model can use them."""
    if extractor:
        return prepare_images(data, settings, extractor, ray)
    form = BagFormat()
    with suppress(InputError):  # reported below, with the other bad rows
        form = BagFormat(has_coordinates=reads_places(settings) and holds_coordinates(data.paths[0]))
    bags = Bags.checked(data, partial(read_features, bags=form))
    return Prepared(
        data, bags, None, replace(form, usual_size=int(bags.sizes[0]) if len(set(bags.sizes)) == 1 else None)
    )


def prepare_images(data: Manifest, settings: Settings, extractor: PixelModel, ray: str | None = None) -> Prepared:
    recipe = recipe_for(settings)
    if settings.end_to_end:
        return Prepared(data, Bags.checked(data, recipe.patches), recipe)
    fast = FastExtractor(extractor, recipe, feature_width(extractor, recipe), settings.precision, settings.device)
    return Prepared(data, cached_features(fast, data, ray), recipe, features_from=str(fast.variant))


def new_extractor(settings: Settings) -> PixelModel:
    """The seed draws any weights that are random."""
    with seeded(settings.seed, torch.device("cpu")):
        return build_extractor(settings.extractor, recipe_for(settings), settings.weights)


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


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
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
