"""What every aggregator is given, and what it gives."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from milpe_runtime.feature_files import MAX_INSTANCES

IGNORED = -1e30  # finite, as TensorRT mishandles infinite constants
MAX_PAIRED_INSTANCES = 4096  # for a model that scores every pair


class Pooled(NamedTuple):
    logits: Tensor
    """`(bags, outputs)`"""
    attention: Tensor
    """`(bags, n)`: sums to 1 over each bag, and is 0 on padding."""


class PooledWithDraws(NamedTuple):
    logits: Tensor
    attention: Tensor
    draws: Tensor
    """`(bags, draws, outputs)`: the logits under fixed draws from a posterior."""


class Supervision(NamedTuple):
    """A batch's labels."""

    targets: Tensor
    """`(bags, outputs)`, from 0 to 1, with NaN where a label is unknown."""
    criterion: Callable[[Tensor, Tensor], Tensor]
    population: int = 1
    """How many bags there are to train on."""
    candidates: Tensor | None = None
    """For partial labels, the classes that each bag may be. `targets` are then the present confidences in them."""

    def loss(self, logits: Tensor) -> Tensor:
        return self.criterion(logits.float(), self.targets)


class Aggregator(nn.Module):
    """Built as `Aggregator(width, outputs, **options)`.

    `forward` takes features `(bags, n, width)` and a mask `(bags, n)` that is true on each bag's leading, real
    instances, and returns `Pooled`.
    """

    order_free = True
    reads_places = False
    """Whether each instance's features are to be followed by its row and column."""
    max_instances = MAX_INSTANCES
    trains_in_bf16 = True
    has_posterior = False
    """Whether `forward` returns `PooledWithDraws`."""
    keeps_statistics = False
    """Whether it needs `renew_statistics`."""
    may_be_zero: tuple[str, ...] = ()
    """Whole-number options are counts, which start at 1 unless they are named here."""

    def start_blank(self) -> None:
        """Zero the last layer of each `classifier`. One that starts with the wrong sign for a finding teaches
        attention to look away from it, and may then never see it again."""
        for name, module in self.named_modules():
            if name.endswith("classifier"):
                nn.init.zeros_([it for it in module.modules() if isinstance(it, nn.Linear)][-1].weight)

    def renew_statistics(self, logits: Tensor) -> None:
        """From training bags' logits as prediction gives them. Those seen in training are shifted by dropout."""

    def loss(self, features: Tensor, mask: Tensor, labels: Supervision) -> tuple[Tensor, Tensor]:
        """What training minimises, and the bags' logits."""
        logits = self(features, mask).logits
        return labels.loss(logits), logits


class GatedAttention(nn.Module):
    """Scores `(bags, n, branches)`, as wᵀ(tanh(Vh) ⊙ sigmoid(Uh))."""

    def __init__(self, width: int, hidden: int, branches: int = 1, dropout: float = 0.0, gated: bool = True) -> None:
        super().__init__()
        self.content, self.dropout = nn.Linear(width, hidden), nn.Dropout(dropout)
        self.gate = nn.Linear(width, hidden) if gated else None
        self.score = nn.Linear(hidden, branches, bias=False)  # the softmax would cancel a bias

    def forward(self, features: Tensor) -> Tensor:
        content = self.dropout(self.content(features).tanh())
        scores: Tensor = self.score(content * self.dropout(self.gate(features).sigmoid()) if self.gate else content)
        return scores


def masked_softmax(scores: Tensor, mask: Tensor) -> Tensor:
    return scores.where(mask, IGNORED).softmax(-1)


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """Over the last axis; 0 where the mask is empty."""
    return values.where(mask, 0).sum(-1) / mask.sum(-1).clamp(min=1)


def pool(attention: Tensor, features: Tensor) -> Tensor:
    return torch.einsum("bn,bnd->bd", attention, features)


def ranks(scores: Tensor, mask: Tensor) -> Tensor:
    """Each instance's place in its bag, from 0 for the highest score. Padding comes last."""
    return scores.detach().where(mask, IGNORED).argsort(dim=-1, descending=True, stable=True).argsort(-1)
