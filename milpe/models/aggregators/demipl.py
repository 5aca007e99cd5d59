"""DEMIPL (Tang et al., 2023) and its successor ELIMIPL (Tang et al., 2024).

Their authors' code squashes the logits with a sigmoid, which caps every probability, and uses one matrix for both
gates. Neither is copied.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from milpe.models.aggregators import Aggregator, Pooled, Supervision, masked_softmax, pool


class _ClassWideAttention(Aggregator):
    """A gate with one unit for each class, and a small network that makes a score of it."""

    def __init__(self, width: int, outputs: int, embedding: int, dropout: float) -> None:
        super().__init__()
        self.embed = nn.Sequential(nn.Linear(width, embedding), nn.Dropout(dropout), nn.ReLU())
        self.content, self.gate = nn.Linear(embedding, outputs), nn.Linear(embedding, outputs)
        self.score = nn.Sequential(nn.Linear(outputs, 128), nn.ReLU(), nn.Linear(128, 1))
        self.classifier = nn.Linear(embedding, outputs)

    def forward(self, features: Tensor, mask: Tensor) -> Pooled:
        return self._pool(features, mask)[0]

    def _pool(self, features: Tensor, mask: Tensor) -> tuple[Pooled, Tensor]:
        embedded = self.embed(features)
        scores = self.score(self.content(embedded).tanh() * self.gate(embedded).sigmoid()).squeeze(-1).float()
        attention = masked_softmax(self._log_weights(scores), mask)
        return Pooled(self.classifier(pool(attention, embedded)), attention), scores

    def _log_weights(self, scores: Tensor) -> Tensor:
        raise NotImplementedError


class DEMIPL(_ClassWideAttention):
    def __init__(
        self, width: int, outputs: int, embedding: int = 500, dropout: float = 0.5, entropy_weight: float = 0.001
    ) -> None:
        super().__init__(width, outputs, embedding, dropout)
        self.entropy_weight = entropy_weight

    def loss(self, features: Tensor, mask: Tensor, labels: Supervision) -> tuple[Tensor, Tensor]:
        (logits, _), scores = self._pool(features, mask)
        entropy = -(scores.sigmoid() * F.logsigmoid(scores) * mask).sum(1).mean()
        return labels.loss(logits) + self.entropy_weight * entropy, logits

    def _log_weights(self, scores: Tensor) -> Tensor:
        return -F.softplus(-scores)


class ELIMIPL(_ClassWideAttention):
    def __init__(
        self,
        width: int,
        outputs: int,
        embedding: int = 128,
        dropout: float = 0.5,
        sparsity: float = 0.1,
        inhibition: float = 0.5,
    ) -> None:
        super().__init__(width, outputs, embedding, dropout)
        self.sparsity, self.inhibition, self.scale = sparsity, inhibition, float(embedding**-0.5)

    def loss(self, features: Tensor, mask: Tensor, labels: Supervision) -> tuple[Tensor, Tensor]:
        """The published sparsity term is the candidates' total probability, which it pushes down. Their entropy
        does what that term was meant to."""
        loss, logits = super().loss(features, mask, labels)
        if labels.candidates is None:
            return loss, logits
        among_candidates = masked_softmax(logits.float(), labels.candidates)
        entropy = -(among_candidates * among_candidates.clamp(min=1e-12).log()).sum(1)
        others = -torch.log1p(-logits.float().softmax(1).clamp(max=1 - 1e-6)) * ~labels.candidates
        return loss + (self.sparsity * entropy + self.inhibition * others.sum(1)).mean(), logits

    def _log_weights(self, scores: Tensor) -> Tensor:
        return scores * self.scale
