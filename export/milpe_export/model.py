"""What export is given: an extractor on raw pixels, a head on bags, and what their outputs mean."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from milpe_runtime.arrays import Floats, Mask, Pixels
from milpe_runtime.engines.cpu import chunk_size
from milpe_runtime.engines.protocol import ModelFiles, Scores
from milpe_runtime.feature_files import BagFormat, read_features
from milpe_runtime.images.recipe import Recipe


class PixelModel(nn.Module):
    """A backbone with its normalisation: uint8 `(n, channels, h, w)` in, `(n, width)` out.

    `mean` and `std` are on the 0..255 scale, one for each of the backbone's channels. Grey input is repeated.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, backbone: nn.Module, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.backbone = backbone
        self.register_buffer("mean", torch.tensor(mean, dtype=torch.float32).view(1, -1, 1, 1))
        self.register_buffer("std", torch.tensor(std, dtype=torch.float32).view(1, -1, 1, 1))

    def forward(self, patches: Tensor) -> Tensor:
        features: Tensor = self.backbone((patches.float() - self.mean) / self.std)
        return features


@dataclass(frozen=True)
class Model:
    """A trained FP32 model in evaluation mode. Its methods are the reference that every export is held to."""

    head: nn.Module
    """Features `(bags, n, width)` and a mask in; probabilities and attention out."""
    feature_width: int
    task: str
    labels: list[str]
    thresholds: list[float]
    extractor: PixelModel | None = None
    recipe: Recipe | None = None
    bags: BagFormat = field(default_factory=BagFormat)
    has_uncertainty: bool = False
    """Whether the head has a third output."""
    description: dict[str, Any] = field(default_factory=dict)

    def files(self, folder: Path) -> ModelFiles:
        return ModelFiles(
            folder,
            self.recipe,
            self.feature_width,
            len(self.labels),
            bags=self.bags,
            has_uncertainty=self.has_uncertainty,
        )

    def features(self, path: Path) -> Floats:
        if self.extractor and self.recipe:
            return reference_features(self.extractor, self.recipe, self.recipe.patches(path))
        return read_features(path, self.feature_width, self.bags)

    @torch.inference_mode()
    def aggregate(self, features: Floats, mask: Mask) -> Scores:
        return Scores(*(output.numpy() for output in self.head(torch.tensor(features), torch.tensor(mask))))


@torch.inference_mode()
def reference_features(extractor: nn.Module, recipe: Recipe, patches: Pixels) -> Floats:
    return np.concatenate([extractor(chunk).numpy() for chunk in torch.tensor(patches).split(chunk_size(recipe))])
