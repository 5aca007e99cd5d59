"""DTFD-MIL (Zhang et al., 2022): one ABMIL pools pseudo-bags, and a second pools their results."""

import torch
from torch import Tensor

from milpe.models.aggregators import Aggregator, Pooled, Supervision, masked_softmax, ranks
from milpe.models.aggregators.abmil import ABMIL


class DTFD(Aggregator):
    """Training deals the instances out at random. Prediction deals them in turn, so that it is repeatable."""

    order_free = False

    def __init__(self, width: int, outputs: int, hidden: int = 128, pseudo_bags: int = 4) -> None:
        super().__init__()
        self.pseudo_bags = pseudo_bags
        self.first, self.second = ABMIL(width, outputs, hidden), ABMIL(width, outputs, hidden)

    def forward(self, features: Tensor, mask: Tensor) -> Pooled:
        in_turn = torch.arange(mask.shape[1], device=mask.device)[None]
        within, in_use = self._first_tier(features, mask, in_turn)
        logits, between = self.second(within @ features, in_use)
        return Pooled(logits, (between[..., None] * within).sum(1))

    def loss(self, features: Tensor, mask: Tensor, labels: Supervision) -> tuple[Tensor, Tensor]:
        within, in_use = self._first_tier(features, mask, ranks(torch.rand(mask.shape, device=mask.device), mask))
        pooled = within @ features
        logits = self.second(pooled, in_use).logits
        owners = in_use.nonzero()[:, 0]
        first_loss = labels.criterion(self.first.classifier(pooled[in_use]).float(), labels.targets[owners])
        return first_loss + labels.loss(logits), logits

    def _first_tier(self, features: Tensor, mask: Tensor, turns: Tensor) -> tuple[Tensor, Tensor]:
        """Attention `(bags, pseudo-bags, n)`, and which pseudo-bags have an instance."""
        numbers = torch.arange(self.pseudo_bags, device=mask.device)
        is_member = (turns[:, None] % self.pseudo_bags == numbers[:, None]) & mask[:, None]
        return masked_softmax(self.first.attention(features).mT, is_member), numbers < mask.sum(1, keepdim=True)
