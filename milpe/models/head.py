"""Everything after the extractor: standardise, add position, aggregate, calibrate."""

from pkgutil import resolve_name

import torch
from torch import Tensor, nn

from milpe.models import AGGREGATORS, POSITIONS
from milpe.models.aggregators import Pooled


class Head(nn.Module):
    """Gives logits. `trunk` counts the linear layers, each with a ReLU, between the encoding and the aggregator."""

    centre: Tensor
    scale: Tensor

    def __init__(self, model: str, position: str, width: int, outputs: int, trunk: int = 0) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))
        self.position = resolve_name(POSITIONS[position])(width)
        wide = self.position.output_width
        self.trunk = nn.Sequential(*(nn.Sequential(nn.Linear(wide, wide), nn.ReLU()) for _ in range(trunk)))
        self.aggregator = resolve_name(AGGREGATORS[model])(wide, outputs)

    def forward(self, features: Tensor, mask: Tensor) -> Pooled:
        pooled: Pooled = self.aggregator(self.trunk(self.position((features - self.centre) * self.scale)), mask)
        return pooled


class Calibrated(nn.Module):
    """A head that gives probabilities: a softmax for `exclusive` classes, else a sigmoid for each label."""

    slope: Tensor
    intercept: Tensor

    def __init__(self, head: Head, outputs: int, exclusive: bool) -> None:
        super().__init__()
        self.head, self.exclusive = head, exclusive
        self.register_buffer("slope", torch.ones(outputs))
        self.register_buffer("intercept", torch.zeros(outputs))

    def forward(self, features: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        logits, attention = self.head(features, mask)
        logits = logits * self.slope + self.intercept
        return logits.softmax(-1) if self.exclusive else logits.sigmoid(), attention
