"""Exact rewrites of a convolutional backbone."""

import copy
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from milpe_export.model import PixelModel
from milpe_runtime.arrays import relative_error
from milpe_runtime.images.recipe import Recipe
from milpe_runtime.synthetic import synthetic_patches

_MID_GREY = 128


class RawPixels(nn.Module):
    """Feeds a backbone centred whole numbers, which BF16 holds exactly, and a plane of ones if its stem needs one."""

    def __init__(self, backbone: nn.Module, ones_plane: bool) -> None:
        super().__init__()
        self.backbone, self.ones_plane = backbone, ones_plane

    def forward(self, patches: Tensor) -> Tensor:
        pixels = patches.float() - _MID_GREY
        features: Tensor = self.backbone(F.pad(pixels, (0, 0, 0, 0, 0, 1), value=1.0) if self.ones_plane else pixels)
        return features


def rewrite_extractor(extractor: PixelModel, recipe: Recipe) -> nn.Module:
    """A faster copy. A rewrite goes by the modules' layout, so it is kept only if the output stays the same."""
    patch = torch.from_numpy(synthetic_patches(recipe, 1))
    pooled = copy.deepcopy(extractor).eval().requires_grad_(False)
    plain = copy.deepcopy(pooled)
    expected = plain(patch).numpy()

    def keeps_function(candidate: nn.Module) -> bool:
        try:
            return relative_error(candidate(patch).numpy(), expected) < 2e-5
        except (RuntimeError, AssertionError):  # the backbone uses its input for more than the stem
            return False

    _pool_first(pooled)
    best = pooled if keeps_function(pooled) else plain
    folded = _fold_normalisation(copy.deepcopy(best), recipe.channels)
    return folded.eval() if folded and keeps_function(folded) else best


def _pool_first(model: nn.Module) -> None:
    """Average pooling commutes with a 1 x 1 convolution, which then has a quarter of the work."""
    for parent in model.modules():
        if isinstance(parent, nn.Sequential):
            for (first, conv), (second, pool) in pairwise(list(parent.named_children())):
                if isinstance(conv, nn.Conv2d) and conv.kernel_size == (1, 1) and isinstance(pool, nn.AvgPool2d):
                    setattr(parent, first, pool)
                    setattr(parent, second, conv)


def _fold_normalisation(extractor: PixelModel, channels: int) -> RawPixels | None:
    """Move the normalisation, and the repetition of grey, into the first convolution.

    Normalising adds a constant to each pixel but not to the zero padding, so at the border it is no plain bias. An
    input plane of ones carries it exactly, and is smaller and no slower than a stored bias map.
    """
    stem = next((module for module in extractor.modules() if isinstance(module, nn.Conv2d)), None)
    if stem is None or stem.groups != 1 or stem.in_channels != extractor.mean.shape[1]:
        return None
    weight = stem.weight / extractor.std
    offset = (weight * (_MID_GREY - extractor.mean)).sum(1, keepdim=True)
    if channels == 1:
        weight = weight.sum(1, keepdim=True)
    is_padded = type(stem) is not nn.Conv2d or stem.padding != (0, 0)
    if is_padded:
        weight = torch.cat([weight, offset], 1)
    else:
        bias = offset.sum((1, 2, 3))
        stem.bias = nn.Parameter(bias if stem.bias is None else bias + stem.bias, requires_grad=False)
    stem.weight, stem.in_channels = nn.Parameter(weight, requires_grad=False), weight.shape[1]
    return RawPixels(extractor.backbone, is_padded)
