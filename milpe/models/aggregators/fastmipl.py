"""FastMIPL (Yang et al., 2025): each class has its own attention and score, whose weights have a Gaussian posterior."""

from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from milpe.models.aggregators import Aggregator, PooledWithDraws, Supervision, masked_mean, masked_softmax

_FIXED_DRAWS = 16
_FIRST_SIZE, _FIRST_SPREAD = 0.5, 0.04  # large random scores are quickest to cancel by going constant for good
_SHARPNESS = 2.0  # of the scores that the confidences follow; at their own size, those never settle
_FEWEST_BAGS = 4  # for a batch's own statistics


class FastMIPL(Aggregator):
    """Unlike its authors' code, it standardises scores by stored statistics, keeps its intercept at prediction, and
    fits their size by likelihood. So a bag's probabilities are its own, and can be calibrated."""

    has_posterior = keeps_statistics = True
    noise: Tensor

    def __init__(
        self,
        width: int,
        outputs: int,
        hidden: int = 256,
        embedding: int = 128,
        draws: int = 8,
        dropout: float = 0.25,
        prior_weight: float = 0.01,
    ) -> None:
        super().__init__()
        self.draws, self.prior_weight = draws, prior_weight
        self.embed = nn.Sequential(
            *(nn.Linear(width, hidden), nn.ReLU(), nn.Dropout(dropout)),
            *(nn.Linear(hidden, embedding), nn.ReLU(), nn.Dropout(dropout)),
        )
        # For each class, the weights of its attention and then of its score.
        self.mean = nn.Parameter(
            torch.cat([torch.zeros(outputs, embedding), _FIRST_SIZE * torch.randn(outputs, embedding)], 1)
        )
        self.log_spread = nn.Parameter(torch.full((outputs, 2 * embedding), _FIRST_SPREAD).log())
        self.correlation = nn.Parameter(torch.zeros(outputs, 2 * embedding, 2 * embedding))
        self.standardise = nn.BatchNorm1d(outputs, affine=False)
        self.intercept = nn.Parameter(torch.zeros(outputs))
        self.register_buffer("noise", torch.randn(_FIXED_DRAWS, outputs, 2 * embedding))

    def forward(self, features: Tensor, mask: Tensor) -> PooledWithDraws:
        scores, size, attention, values = self._score(features, mask, self.noise)
        logits = size * scores + self.intercept
        by_class = logits[:, 0].softmax(-1)[..., None] * _evidence(attention[:, 0], values[:, 0], mask[:, None])
        return PooledWithDraws(logits[:, 0], by_class.sum(1), logits[:, 1:])

    def loss(self, features: Tensor, mask: Tensor, labels: Supervision) -> tuple[Tensor, Tensor]:
        """With partial labels the scores learn by agreeing with the confidences, which is the authors' linear term.
        A likelihood would rather memorise each bag's false candidates, so it fits only the size and the intercept."""
        noise = torch.randn(self.draws, *self.mean.shape, device=mask.device)
        scores, size, *_ = self._score(features, mask, noise)
        loss = self.prior_weight * self.divergence() / labels.population
        if labels.candidates is not None and len(scores) >= _FEWEST_BAGS:
            loss = loss - (scores[:, 1:].mean(1) * (labels.targets - labels.targets.mean(0))).sum(1).mean()
            scores = scores.detach()
        drawn = (size * scores + self.intercept)[:, 1:].flatten(0, 1)
        loss = loss + labels.criterion(drawn, labels.targets.repeat_interleave(self.draws, 0))
        return loss, _SHARPNESS * scores[:, 0] + self.intercept

    @torch.no_grad()
    def renew_statistics(self, logits: Tensor) -> None:
        norm: Any = self.standardise
        scores = (logits - self.intercept) / _size(self.mean.chunk(2, -1)[1])
        raw = scores * (norm.running_var + norm.eps).sqrt() + norm.running_mean
        norm.running_var[:], norm.running_mean[:] = torch.var_mean(raw, 0, correction=0)

    def factor(self) -> Tensor:
        """Each class's covariance is L·Lᵀ. L is triangular, so that its determinant needs no solve."""
        size = self.mean.shape[1]
        triangle = self.correlation.tril(-1) / size**0.5 + torch.eye(size, device=self.mean.device)
        factor: Tensor = self.log_spread.exp()[..., None] * triangle
        return factor

    def divergence(self) -> Tensor:
        """KL from a prior of zero mean, whose variance for each class and half is the one that fits best."""
        second_moments = self.mean.square() + self.factor().square().sum(-1)
        prior_variances = second_moments.unflatten(1, (2, -1)).mean(-1)
        divergence: Tensor = prior_variances.log().sum() * self.mean.shape[1] / 4 - self.log_spread.sum()
        return divergence

    def _score(self, features: Tensor, mask: Tensor, noise: Tensor) -> tuple[Tensor, ...]:
        """Standardised scores `(bags, 1 + draws, classes)`, their size, and each instance's attention and value: at
        the posterior's mean, and then for each draw."""
        embedded = self.embed(features).float()
        with _in_fp32(self.training, mask):
            drawn = self.mean + (self.factor() @ noise.permute(1, 2, 0)).permute(2, 0, 1)
            for_attention, for_score = torch.cat([self.mean[None], drawn]).chunk(2, -1)
            size = _size(for_score)
            scores, values = (
                (embedded @ it.flatten(0, 1).T).mT.unflatten(1, size.shape) for it in (for_attention, for_score)
            )
            attention = masked_softmax(scores, mask[:, None, None])
            return self._standardised((attention * values).sum(-1) / size), size, attention, values

    def _standardised(self, raw: Tensor) -> Tensor:
        """By the batch's statistics in training, and otherwise by the stored ones. The draws share them."""
        norm: Any = self.standardise
        mean, variance = norm.running_mean, norm.running_var
        if self.training and len(raw) >= _FEWEST_BAGS:
            norm(raw[:, 0].detach())
            variance, mean = torch.var_mean(raw, (0, 1))
        standardised: Tensor = (raw - mean) / (variance + norm.eps).sqrt()
        return standardised


def _evidence(attention: Tensor, values: Tensor, mask: Tensor) -> Tensor:
    """Each instance's share in raising a score. Attention alone often stays even, as values can do all the work."""
    lift = attention * ((values - masked_mean(values, mask)[..., None]).relu() + 1e-3)
    return lift / lift.sum(-1, keepdim=True)


def _size(weights: Tensor) -> Tensor:
    return weights.square().mean(-1).sqrt()


def _in_fp32(is_training: bool, like: Tensor) -> Any:
    return torch.autocast(like.device.type, enabled=False) if is_training else nullcontext()
