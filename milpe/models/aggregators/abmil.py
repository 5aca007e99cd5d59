"""Gated attention pooling (Ilse, Tomczak and Welling, 2018)."""

from torch import Tensor, nn

from milpe.models.aggregators import Aggregator, GatedAttention, Pooled, masked_softmax, pool


class ABMIL(Aggregator):
    def __init__(self, width: int, outputs: int, hidden: int = 128, gated: bool = True) -> None:
        super().__init__()
        self.attention = GatedAttention(width, hidden, gated=gated)
        self.classifier = nn.Linear(width, outputs)

    def forward(self, features: Tensor, mask: Tensor) -> Pooled:
        attention = masked_softmax(self.attention(features).squeeze(-1), mask)
        return Pooled(self.classifier(pool(attention, features)), attention)
