"""The model as training sees it, and its use on bags."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from milpe.data.bags import Bags
from milpe.models.aggregators import Supervision
from milpe.models.head import Calibrated
from milpe_runtime.arrays import Floats, pad_bags

_SCORING_BATCH = 64
_STRETCH = _SHIFT = 0.15


class Network(nn.Module):
    """A head, on bags of features or, with an extractor that learns too, on bags of patches."""

    def __init__(self, extractor: nn.Module | None, head: Calibrated) -> None:
        super().__init__()
        self.extractor, self.head = extractor, head

    @property
    def device(self) -> torch.device:
        return self.head.slope.device

    def loss(
        self, bags: Bags, rows: Sequence[int], labels: Supervision, augment: bool, use_bf16: bool
    ) -> tuple[Tensor, Tensor]:
        """And the logits."""
        batch, mask = self._tensors(bags, rows)
        head = self.head.head
        if self.extractor:
            self.extractor.train(bool(mask.sum() > 1))  # one patch has no batch statistics
            patches = warp(batch[mask]) if augment else batch[mask]
            with torch.autocast(self.device.type, torch.bfloat16, enabled=use_bf16):
                batch = self._extract(patches, mask)
        with torch.autocast(self.device.type, torch.bfloat16, enabled=use_bf16 and head.aggregator.trains_in_bf16):
            return head.loss(batch, mask, labels)

    def score(self, bags: Bags, rows: Iterable[int], calibrated: bool = True) -> Iterator[tuple[Floats, Floats]]:
        """Each bag's probabilities (or else its logits) and its attention, in order and in FP32."""
        self.eval()
        for some in bags.batches(rows, _SCORING_BATCH):
            with torch.inference_mode():
                batch, mask = self._tensors(bags, some)
                features = self._extract(batch[mask], mask) if self.extractor else batch
                outputs = (self.head if calibrated else self.head.head)(features, mask)
                scores, attention = (output.cpu().numpy() for output in outputs)
            for row, bag_scores, bag_attention in zip(some, scores, attention, strict=True):
                yield bag_scores.copy(), bag_attention[: bags.sizes[row]]

    @torch.inference_mode()
    def features(self, bag: Any) -> Floats:
        found: Floats = self.extractor(torch.from_numpy(bag).to(self.device)).cpu().numpy() if self.extractor else bag
        return found

    def _extract(self, patches: Tensor, mask: Tensor) -> Tensor:
        assert self.extractor
        features = self.extractor(patches).float()
        padded: Tensor = features.new_zeros(*mask.shape, features.shape[1]).index_put((mask,), features)
        return padded

    def _tensors(self, bags: Bags, rows: Sequence[int]) -> list[Tensor]:
        return [torch.from_numpy(array).to(self.device) for array in pad_bags([bags[row] for row in rows])]


def warp(patches: Tensor) -> Tensor:
    """A small random affine map for each."""
    reach = patches.new_tensor([_STRETCH, _STRETCH, _SHIFT], dtype=torch.float32)
    maps = torch.eye(2, 3, device=reach.device) + reach * (2 * torch.rand(len(patches), 2, 3, device=reach.device) - 1)
    grid = F.affine_grid(maps, list(patches.shape), align_corners=False)
    return F.grid_sample(patches.float(), grid, padding_mode="border", align_corners=False)
