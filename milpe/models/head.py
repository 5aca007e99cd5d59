"""Everything after the extractor: standardise, add position, aggregate, calibrate."""

import inspect
from collections.abc import Mapping
from pkgutil import resolve_name
from typing import Any

import torch
from torch import Tensor, nn

from milpe.models import AGGREGATORS, BASELINES, POSITIONS
from milpe.models.aggregators import Aggregator, Pooled, Supervision
from milpe.models.flat_images import FlatImages
from milpe.models.layout import Layout
from milpe_runtime.errors import MilpeError, require_choice


def build_aggregator(model: str, width: int, outputs: int, options: Mapping[str, Any]) -> Aggregator:
    kind = resolve_name((AGGREGATORS | BASELINES)[model])
    parameters = inspect.signature(kind).parameters.values()
    defaults = {it.name: it.default for it in parameters if it.default is not it.empty}
    for name, value in options.items():
        require_choice(f"{model} option", name, defaults)
        if type(value) is not type(defaults[name]) and (type(value), type(defaults[name])) != (int, float):
            raise MilpeError(f"the {model} option {name} takes a value such as {defaults[name]}, not {value!r}")
        if value < 0 or (value == 0 and type(defaults[name]) is int and name not in kind.may_be_zero):
            raise MilpeError(f"the {model} option {name} cannot be {value}")
    try:
        aggregator: Aggregator = kind(width, outputs, **options)
    except ValueError as error:
        raise MilpeError(f"{model}: {error}") from error
    return aggregator


class Head(nn.Module):
    """Gives logits. `trunk` counts the linear layers, each with a ReLU, between the encoding and the aggregator."""

    centre: Tensor
    scale: Tensor

    def __init__(
        self,
        model: str,
        position: str,
        width: int,
        outputs: int,
        trunk: int = 0,
        layout: Layout = Layout(),  # noqa: B008  # it is frozen
        options: Mapping[str, Any] | None = None,
        extractor: FlatImages | None = None,
    ) -> None:
        super().__init__()
        self.layout, self.width = layout, width - 2 * layout.has_coordinates
        self.register_buffer("centre", torch.zeros(self.width))
        self.register_buffer("scale", torch.ones(self.width))
        self.extractor = extractor
        self.position = resolve_name(POSITIONS[position])(extractor.output_width if extractor else self.width, layout)
        wide = self.position.output_width
        self.trunk = nn.Sequential(*(nn.Sequential(nn.Linear(wide, wide), nn.ReLU()) for _ in range(trunk)))
        self.aggregator = build_aggregator(model, wide, outputs, options or {})

    def forward(self, bags: Tensor, mask: Tensor) -> Pooled:
        pooled: Pooled = self.aggregator(self._encode(bags, mask), mask)
        return pooled

    def loss(self, bags: Tensor, mask: Tensor, labels: Supervision) -> tuple[Tensor, Tensor]:
        return self.aggregator.loss(self._encode(bags, mask), mask, labels)

    def _encode(self, bags: Tensor, mask: Tensor) -> Tensor:
        places = self.layout.places(bags, mask)
        features = bags[..., : self.width] if self.layout.has_coordinates else bags
        features = (features - self.centre) * self.scale
        features = self.extractor(features, mask) if self.extractor else features
        encoded: Tensor = self.trunk(self.position(features, mask, places))
        if self.aggregator.reads_places:
            return torch.cat([encoded, places.expand(mask.shape[0], -1, -1)], -1)
        if self.training and torch.is_autocast_enabled(
            bags.device.type
        ):  # once, rather than for each layer that reads it
            return encoded.to(torch.get_autocast_dtype(bags.device.type))
        return encoded


class Calibrated(nn.Module):
    """A head that gives probabilities: a softmax for `exclusive` classes, else a sigmoid for each label."""

    slope: Tensor
    intercept: Tensor

    def __init__(self, head: Head, outputs: int, exclusive: bool) -> None:
        super().__init__()
        self.head, self.exclusive = head, exclusive
        self.register_buffer("slope", torch.ones(outputs))
        self.register_buffer("intercept", torch.zeros(outputs))

    def forward(self, features: Tensor, mask: Tensor) -> tuple[Tensor, ...]:
        """Probabilities and attention. With a posterior, also each probability's standard deviation under it."""
        logits, attention, *draws = self.head(features, mask)
        return self._probabilities(logits), attention, *(_deviation(self._probabilities(it)) for it in draws)

    def _probabilities(self, logits: Tensor) -> Tensor:
        logits = logits * self.slope + self.intercept
        return logits.softmax(-1) if self.exclusive else logits.sigmoid()


def _deviation(draws: Tensor) -> Tensor:
    return (draws - draws.mean(1, keepdim=True)).square().mean(1).sqrt()
