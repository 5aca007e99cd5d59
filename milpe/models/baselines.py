"""Two MIL models that only the partial-label benchmark uses."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.distributions import Normal, kl_divergence

from milpe.models.aggregators import IGNORED, Aggregator, Pooled, Supervision, masked_mean, masked_softmax, pool


class LossAttention(Aggregator):
    """Shi et al. (2020): one linear layer gives both an instance's logits and its attention."""

    def __init__(self, width: int, outputs: int, embedding: int = 500) -> None:
        super().__init__()
        self.classifier = nn.Sequential(nn.Linear(width, embedding), nn.ReLU(), nn.Linear(embedding, outputs))

    def forward(self, features: Tensor, mask: Tensor) -> Pooled:
        return _pool_logits(self.classifier(features).float(), mask)

    def loss(self, features: Tensor, mask: Tensor, labels: Supervision) -> tuple[Tensor, Tensor]:
        by_instance = self.classifier(features).float()
        logits, attention = _pool_logits(by_instance, mask)
        errors = -(labels.targets[:, None] * by_instance.log_softmax(-1)).sum(-1)
        return labels.loss(logits) + 2 * masked_mean(attention * errors, mask).mean(), logits


def _pool_logits(by_instance: Tensor, mask: Tensor) -> Pooled:
    attention = masked_softmax(by_instance.logsumexp(-1), mask)
    return Pooled(pool(attention, by_instance), attention)


class MIVAE(Aggregator):
    """Zhang (2021), for one binary label: an autoencoder with a latent for each instance and one for the bag."""

    trains_in_bf16 = False

    def __init__(self, width: int, outputs: int, latent: int = 64, hidden: int = 512) -> None:
        super().__init__()
        self.own, self.shared = _network(width, hidden, 2 * latent), _network(width, hidden, 2 * latent)
        self.prior, self.decoder = _network(outputs, hidden, 2 * latent), _network(2 * latent, hidden, width)
        self.classifier = nn.Sequential(
            nn.Linear(2 * latent, hidden), nn.ReLU(), nn.Dropout(0.5), _network(hidden, hidden, outputs, 0.5)
        )

    def forward(self, features: Tensor, mask: Tensor) -> Pooled:
        return self._pool(_joined(*(it.mean for it in self._posteriors(features, mask))), mask)

    def loss(self, features: Tensor, mask: Tensor, labels: Supervision) -> tuple[Tensor, Tensor]:
        own, shared = self._posteriors(features, mask)
        latents = _joined(own.rsample(), shared.rsample())
        logits = self._pool(latents, mask).logits
        rebuilding = F.mse_loss(self.decoder(latents[mask]), features[mask])
        prior = _gaussian(self.prior(labels.targets[:, None]))
        divergence = kl_divergence(own, Normal(0.0, 1.0))[mask].mean() + kl_divergence(shared, prior).mean()
        return rebuilding + divergence + 1e4 * labels.loss(logits), logits

    def _posteriors(self, features: Tensor, mask: Tensor) -> tuple[Normal, Normal]:
        parts, share = _gaussian(self.shared(features)), (mask / mask.sum(1, keepdim=True))[:, None]
        return _gaussian(self.own(features)), Normal(share @ parts.mean, (share @ parts.variance).sqrt())

    def _pool(self, latents: Tensor, mask: Tensor) -> Pooled:
        scores = self.classifier(latents).where(mask[..., None], IGNORED)
        return Pooled(scores.amax(1), scores.amax(2).softmax(1))


def _network(width: int, hidden: int, outputs: int, dropout: float = 0) -> nn.Module:
    return nn.Sequential(nn.Linear(width, hidden), nn.ReLU(), nn.Dropout(dropout), nn.Linear(hidden, outputs))


def _gaussian(parameters: Tensor) -> Normal:
    mean, spread = parameters.chunk(2, -1)
    return Normal(mean, F.softplus(spread) + 1e-4)


def _joined(own: Tensor, shared: Tensor) -> Tensor:
    return torch.cat([own, shared.expand_as(own)], -1)
