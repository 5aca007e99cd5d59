"""CLAM (Lu et al., 2021): attention pooling, with a loss that sets the most and least attended instances apart."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from milpe.models.aggregators import Aggregator, GatedAttention, Pooled, Supervision, masked_mean, masked_softmax, ranks


class SingleBranchCLAM(Aggregator):
    """A lone binary label counts as two classes, as the method also clusters the instances of negative bags."""

    branch_for_each_class = False

    def __init__(
        self,
        width: int,
        outputs: int,
        embedding: int = 512,
        hidden: int = 256,
        k: int = 8,
        bag_weight: float = 0.7,
        dropout: float = 0.25,
    ) -> None:
        super().__init__()
        self.k, self.bag_weight, self.is_binary = k, bag_weight, outputs == 1
        classes = max(outputs, 2)
        self.embed = nn.Sequential(nn.Linear(width, embedding), nn.ReLU(), nn.Dropout(dropout))
        self.attention = GatedAttention(embedding, hidden, classes if self.branch_for_each_class else 1, dropout)
        self.classifier = nn.Linear(embedding, classes)
        self.clusters = nn.Linear(embedding, classes)  # for each class, the difference of its two instance logits
        for layer in self.modules():
            if isinstance(layer, nn.Linear):
                nn.init.xavier_normal_(layer.weight)
                if layer.bias is not None:
                    nn.init.zeros_(layer.bias)

    def forward(self, features: Tensor, mask: Tensor) -> Pooled:
        return self._pool(self.embed(features), mask)[0]

    def loss(self, features: Tensor, mask: Tensor, labels: Supervision) -> tuple[Tensor, Tensor]:
        embedded = self.embed(features)
        (logits, _), branches = self._pool(embedded, mask)
        rank, sizes = ranks(branches, mask[:, None]), mask.sum(1)[:, None, None]
        k = (sizes // 2).clamp(max=self.k)  # so that no instance is on both sides
        most, least = rank < k, (rank >= sizes - k) & (rank < sizes)
        scores = self.clusters(embedded).mT.float()
        by_class = masked_mean(F.softplus(torch.where(most, -scores, scores)), most | least)
        member = torch.cat([1 - labels.targets, labels.targets], 1) if self.is_binary else labels.targets
        instance_loss = (by_class * member.nan_to_num()).sum() / member.nansum().clamp(min=1)
        return self.bag_weight * labels.loss(logits) + (1 - self.bag_weight) * instance_loss, logits

    def _pool(self, embedded: Tensor, mask: Tensor) -> tuple[Pooled, Tensor]:
        """Also each branch's attention. The one reported mixes them by how likely their classes are."""
        branches = masked_softmax(self.attention(embedded).mT, mask[:, None])
        logits = (branches * self.classifier(embedded).mT).sum(-1)
        attention = (logits.softmax(-1)[..., None] * branches).sum(1)
        return Pooled(logits[:, 1:] - logits[:, :1] if self.is_binary else logits, attention), branches


class MultiBranchCLAM(SingleBranchCLAM):
    branch_for_each_class = True
