"""What each kind of label asks of the logits."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import torch
import torch.nn.functional as F
from torch import Tensor

from milpe.data.manifest import Manifest
from milpe.models.aggregators import Supervision

Criterion: TypeAlias = Callable[[Tensor, Tensor], Tensor]


def independent_labels(logits: Tensor, targets: Tensor) -> Tensor:
    """Binary cross-entropy over the labels that are known."""
    known = ~targets.isnan()
    return F.binary_cross_entropy_with_logits(logits, targets.nan_to_num(), known, reduction="sum") / known.sum()


class Objective:
    """For labels that are given."""

    def __init__(self, data: Manifest, device: torch.device) -> None:
        self._targets = torch.tensor(data.targets, device=device)
        self._criterion: Criterion = F.cross_entropy if data.task.exclusive else independent_labels

    def supervision(self, rows: Sequence[int]) -> Supervision:
        return Supervision(self._targets[list(rows)], self._criterion)

    def validation_loss(self, rows: Sequence[int], logits: Tensor) -> float:
        return self.supervision(rows).loss(logits).item()
