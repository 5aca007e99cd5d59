"""Distance-aware self-attention (Wölflein et al., 2023)."""

import torch
from torch import Tensor, nn

from milpe.models.aggregators import IGNORED, MAX_PAIRED_INSTANCES, Aggregator, Pooled, masked_softmax


class DASMIL(Aggregator):
    """Each pair's key, query and value gain r = g·u + (1 - g)·u', where the gate g depends on their distance.

    As r is linear in g, no vector is ever formed for a pair.
    """

    order_free, reads_places, max_instances = False, True, MAX_PAIRED_INSTANCES

    def __init__(self, width: int, outputs: int, hidden: int = 64, dropout: float = 0.1) -> None:
        super().__init__()
        self.query, self.key, self.value = (nn.Linear(width, size, bias=False) for size in (hidden, hidden, width))
        self.for_keys, self.for_queries, self.for_values = (
            nn.Parameter(torch.randn(2, size)) for size in (hidden, hidden, width)
        )
        self.steepness, self.midpoint = nn.Parameter(torch.tensor(10.0)), nn.Parameter(torch.tensor(0.5))
        self.dropout, self.classifier = nn.Dropout(dropout), nn.Linear(width, outputs)
        self.scale = width**-0.5

    def forward(self, features: Tensor, mask: Tensor) -> Pooled:
        features, places = features[..., :-2], features[..., -2:].float() * mask[..., None]
        gate = (self.steepness * (_distances(places) - self.midpoint)).sigmoid()
        index = torch.arange(mask.shape[1], device=mask.device)
        is_pair = index[:, None] != index
        far, near = gate * is_pair, (1 - gate) * is_pair

        q, k = self.query(features), self.key(features)
        by_query, by_key = q @ self.for_keys.T, (k @ self.for_queries.T).mT
        scores = q @ k.mT + far * (by_query[..., :1] + by_key[:, :1]) + near * (by_query[..., 1:] + by_key[:, 1:])
        attention = masked_softmax(scores * self.scale, mask[:, None])
        kept = self.dropout(attention)
        shares = torch.stack([(kept * far).sum(-1), (kept * near).sum(-1)], -1)
        outputs = kept @ self.value(features) + shares @ self.for_values
        received = (attention * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
        return Pooled(self.classifier(outputs.where(mask[..., None], IGNORED).amax(1)), received)


def _distances(places: Tensor) -> Tensor:
    """`(bags, n, n)`, as a share of each bag's diagonal. Places start at 0."""
    diagonal = places.amax(1).square().sum(-1).sqrt().clamp(min=1e-6)
    return (places[:, :, None] - places[:, None]).square().sum(-1).sqrt() / diagonal[:, None, None]
