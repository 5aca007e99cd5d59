"""What each kind of label asks of the logits."""

from collections.abc import Callable
from typing import TypeAlias

import torch
import torch.nn.functional as F
from torch import Tensor

from milpe.data.manifest import Manifest
from milpe.models.aggregators import IGNORED, Supervision, masked_softmax

Criterion: TypeAlias = Callable[[Tensor, Tensor], Tensor]


def independent_labels(logits: Tensor, targets: Tensor) -> Tensor:
    """Binary cross-entropy over the labels that are known."""
    known = ~targets.isnan()
    return F.binary_cross_entropy_with_logits(logits, targets.nan_to_num(), known, reduction="sum") / known.sum()


class Objective:
    """For labels that are given."""

    looks_again = False
    """Whether `update` wants the logits from after the step."""

    def __init__(self, data: Manifest, device: torch.device) -> None:
        self.targets, self._population = torch.tensor(data.given, device=device), len(data.rows_in("train"))
        self.criterion: Criterion = F.cross_entropy if data.task.exclusive else independent_labels

    def supervision(self, rows: list[int]) -> Supervision:
        return Supervision(self.targets[rows], self.criterion, self._population)

    def update(self, rows: list[int], logits: Tensor, progress: float) -> None:
        """After a step, with its logits and the share of the epochs that are done."""

    def validation_loss(self, rows: list[int], logits: Tensor) -> float:
        return self.supervision(rows).loss(logits).item()


class CandidateSets(Objective):
    """The targets are confidences. They start even, and follow the model more closely as training goes on."""

    def __init__(self, data: Manifest, device: torch.device) -> None:
        super().__init__(data, device)
        self.candidates = self.targets > 0  # kept apart, as a confidence can underflow to 0
        self.targets /= self.targets.sum(1, keepdim=True)

    def supervision(self, rows: list[int]) -> Supervision:
        return super().supervision(rows)._replace(candidates=self.candidates[rows])

    def update(self, rows: list[int], logits: Tensor, progress: float) -> None:
        self.targets[rows] = self.targets[rows].lerp(masked_softmax(logits, self.candidates[rows]), progress)

    def validation_loss(self, rows: list[int], logits: Tensor) -> float:
        """Of the true class being among the candidates."""
        return -logits.log_softmax(1).where(self.candidates[rows], IGNORED).logsumexp(1).mean().item()


def objective_for(data: Manifest) -> type[Objective]:
    return Objective if data.candidates is None else CandidateSets
