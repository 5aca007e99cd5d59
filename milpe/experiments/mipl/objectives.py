"""The comparators' rules for the confidences in a bag's candidates."""

import torch
from torch import Tensor

from milpe.data.manifest import Manifest
from milpe.models.aggregators import IGNORED, Supervision, masked_softmax
from milpe.training.objectives import CandidateSets


class Copies(CandidateSets):
    """A copy of the bag for each candidate, which in the loss is even confidences that never change."""

    def update(self, rows: list[int], logits: Tensor, progress: float) -> None:
        pass


class Proden(CandidateSets):
    """Lv et al. (2020)."""

    def update(self, rows: list[int], logits: Tensor, progress: float) -> None:
        super().update(rows, logits, 1)


class RiskConsistent(Proden):
    """Feng et al. (2020)."""

    looks_again = True


class ClassActivation(CandidateSets):
    """CAVL (Zhang et al., 2022)."""

    looks_again = True

    def update(self, rows: list[int], logits: Tensor, progress: float) -> None:
        best = (logits * (1 - logits).abs()).where(self.candidates[rows], IGNORED).argmax(1)
        self.targets[rows] = torch.eye(logits.shape[1], device=logits.device)[best]


class LeveragedWeights(CandidateSets):
    """LWS (Wen et al., 2021), with β = 2."""

    looks_again = True

    def __init__(self, data: Manifest, device: torch.device) -> None:
        super().__init__(data, device)
        self.targets.fill_(1 / self.targets.shape[1])

    def supervision(self, rows: list[int]) -> Supervision:
        def criterion(logits: Tensor, weights: Tensor) -> Tensor:
            return (
                (weights * torch.where(self.candidates[rows], (-logits).sigmoid(), 2 * logits.sigmoid())).sum(1).mean()
            )

        return super().supervision(rows)._replace(criterion=criterion)

    def update(self, rows: list[int], logits: Tensor, progress: float) -> None:
        inside = self.candidates[rows]
        self.targets[rows] = torch.where(inside, masked_softmax(logits, inside), masked_softmax(logits, ~inside))
