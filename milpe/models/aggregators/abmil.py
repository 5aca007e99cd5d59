"""Gated attention pooling (Ilse, Tomczak and Welling, 2018)."""

import torch
from torch import Tensor, nn

from milpe.models.aggregators import Pooled, masked_softmax


class ABMIL(nn.Module):
    def __init__(self, width: int, outputs: int, hidden: int = 128) -> None:
        super().__init__()
        self.content = nn.Linear(width, hidden)
        self.gate = nn.Linear(width, hidden)
        self.score = nn.Linear(hidden, 1, bias=False)  # the softmax would cancel a bias
        self.classifier = nn.Linear(width, outputs)

    def forward(self, features: Tensor, mask: Tensor) -> Pooled:
        scores = self.score(self.content(features).tanh() * self.gate(features).sigmoid())
        attention = masked_softmax(scores.squeeze(-1), mask)
        return Pooled(self.classifier(torch.einsum("bn,bnd->bd", attention, features)), attention)
