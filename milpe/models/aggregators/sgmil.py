"""Self-guiding MIL (Seibold et al., 2021): instances are classified, and their own ranking gives them targets."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from milpe.models.aggregators import Aggregator, Pooled, Supervision, masked_mean, masked_softmax

_TINY = 1e-8


class SGMIL(Aggregator):
    may_be_zero = ("hidden",)

    def __init__(
        self, width: int, outputs: int, hidden: int = 256, margin: float = 0.1, instance_weight: float = 0.3
    ) -> None:
        """With `hidden` 0 the instance classifier is linear."""
        super().__init__()
        self.margin, self.instance_weight = margin, instance_weight
        first = (nn.Linear(width, hidden), nn.ReLU()) if hidden else ()
        self.classifier = nn.Sequential(*first, nn.Linear(hidden or width, outputs))

    def forward(self, features: Tensor, mask: Tensor) -> Pooled:
        return _softmax_average(self.classifier(features).mT.float(), mask[:, None])

    def loss(self, features: Tensor, mask: Tensor, labels: Supervision) -> tuple[Tensor, Tensor]:
        scores, mask = self.classifier(features).mT.float(), mask[:, None]
        logits = _softmax_average(scores, mask).logits
        p = scores.detach().sigmoid()
        low, high = p.where(mask, 1).amin(-1, keepdim=True), p.where(mask, 0).amax(-1, keepdim=True)
        # Where all instances are equal, as in a bag of one, each takes the bag's label.
        relative = torch.where(high > low, (p - low) / (high - low), 1).clamp(0, 1)
        negative, positive = relative < self.margin, relative > 1 - self.margin
        guide = torch.where(negative, 0, torch.where(positive, 1, relative))
        guided = F.binary_cross_entropy_with_logits(scores, guide, reduction="none")
        groups = torch.stack([negative, positive, ~(negative | positive)]) & mask
        certainty = 2 ** (high[..., 0] - p.where(mask, torch.nan).nanmedian(-1).values - 1)
        if_positive, if_negative = certainty * masked_mean(guided, groups).sum(0), masked_mean(F.softplus(scores), mask)
        known, targets = ~labels.targets.isnan(), labels.targets.nan_to_num()
        instance_loss = (targets * if_positive + (1 - targets) * if_negative)[known].mean()
        return labels.loss(logits) + self.instance_weight * instance_loss, logits


def _softmax_average(scores: Tensor, mask: Tensor) -> Pooled:
    """The logit of P = Σ softmax(p)·p. The complement is summed by itself, as 1 - P would cancel."""
    weights = masked_softmax(scores.sigmoid(), mask)
    chance, complement = ((weights * side.sigmoid()).sum(-1).clamp(min=_TINY) for side in (scores, -scores))
    return Pooled(chance.log() - complement.log(), weights.mean(1))
