"""Patch extractors: any timm backbone, or the position paper's small MNIST network."""

from pathlib import Path
from typing import Any

import torch
from torch import nn

from milpe.settings import MNIST, PLAIN_MNIST, PRETRAINED, RANDOM
from milpe_export.model import PixelModel
from milpe_runtime.errors import MilpeError, first_line
from milpe_runtime.images.recipe import Recipe

# timm's own default for this name is another set of weights.
_DEFAULT_WEIGHTS = {"densenet121": "densenet121.tv_in1k"}


def build_extractor(name: str, recipe: Recipe, weights: str = RANDOM) -> PixelModel:
    """`weights` is "pretrained", "random" or a file."""
    extractor = (
        _mnist_network(recipe, name == MNIST)
        if name in (MNIST, PLAIN_MNIST)
        else _timm_backbone(name, recipe, weights == PRETRAINED)
    )
    if weights not in (PRETRAINED, RANDOM):
        _load_weights(extractor.backbone, Path(weights), name)
    return extractor.eval()


def feature_width(extractor: PixelModel, recipe: Recipe) -> int:
    try:
        with torch.inference_mode():
            features = extractor(torch.zeros(1, *recipe.patch_shape, dtype=torch.uint8))
    except (RuntimeError, AssertionError) as error:
        raise MilpeError(f"the extractor cannot take patches of {recipe.patch}: {first_line(error)}") from error
    return int(features.shape[1])


def _mnist_network(recipe: Recipe, has_norms: bool) -> PixelModel:
    """The paper's has no batch norms. With them it takes ten times the learning rate."""
    side = ((recipe.patch - 4) // 2 - 4) // 2
    if not 1 <= side <= 29:
        raise MilpeError(f"the {MNIST} extractor takes patches of 16 to 128, not {recipe.patch}")
    norm_2d, norm_1d = (nn.BatchNorm2d, nn.BatchNorm1d) if has_norms else (nn.Identity, nn.Identity)
    network = nn.Sequential(
        *(nn.Conv2d(recipe.channels, 40, 5), nn.MaxPool2d(2), norm_2d(40), nn.ReLU()),
        *(nn.Conv2d(40, 100, 5), nn.MaxPool2d(2), norm_2d(100), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(100 * side * side, 500), norm_1d(500), nn.ReLU()),
    )
    # Pixels stay on 0..255, as in the paper: without norms, features of normalised pixels drown in the position code.
    return PixelModel(network, [0] * recipe.channels, [1] * recipe.channels)


def _timm_backbone(name: str, recipe: Recipe, pretrained: bool) -> PixelModel:
    import timm  # takes seconds

    name = name.removeprefix("timm/")
    name = _DEFAULT_WEIGHTS.get(name, name)
    if not timm.is_model(name):
        similar = ", ".join(timm.list_models(f"{name[:5]}*")[:8]) or "densenet121, resnet18"
        raise MilpeError(f"unknown extractor {name!r}; give {MNIST} or a timm model, such as {similar}")
    try:
        is_fixed = getattr(timm.get_pretrained_cfg(name), "fixed_input_size", False)
        size = {"img_size": recipe.patch} if is_fixed else {}
        backbone = timm.create_model(name, pretrained=pretrained, num_classes=0, exportable=True, **size)
    except Exception as error:  # timm, the hub client and its HTTP library each have their own
        hint = "; to work offline, pass a file with --weights" if pretrained else ""
        raise MilpeError(f"cannot load the extractor {name!r}: {first_line(error)}{hint}") from error
    mean, std = ([255 * value for value in backbone.pretrained_cfg[key]] for key in ("mean", "std"))
    return PixelModel(backbone, mean, std)


def _load_weights(backbone: Any, path: Path, name: str) -> None:
    """Only a classifier may be left over: a backbone that is partly random would train without complaint."""
    from timm.models import load_state_dict

    if not path.is_file():
        raise MilpeError(f"{path}: no such file; --weights takes {PRETRAINED}, {RANDOM} or a file")
    try:
        state = load_state_dict(str(path), weights_only=True)
    except Exception:  # a refusal to unpickle, or any library's error for a damaged file
        raise MilpeError(f"{path}: not a safetensors file or a PyTorch file of plain weights") from None
    try:
        missing, unexpected = backbone.load_state_dict(state, strict=False)
    except RuntimeError:
        raise MilpeError(f"{path}: the weights' shapes do not fit {name}") from None
    classifier = getattr(backbone, "pretrained_cfg", {}).get("classifier") or ()
    if wrong := missing + [key for key in unexpected if not key.startswith(classifier)]:
        raise MilpeError(
            f"{path}: not weights of {name}; {len(wrong)} tensors are missing or extra, such as {wrong[0]}"
        )
