"""The model as training sees it, and its use on bags."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from milpe.data.bags import Bags
from milpe.models.aggregators import Supervision
from milpe.models.flat_images import scatter, warp
from milpe.models.head import Calibrated
from milpe_runtime.arrays import Floats

_SCORING_BATCH, _PATCHES_IN_CACHE = 64, 80
_BAGS_FOR_STATISTICS = 2000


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
        if self.extractor:
            self.extractor.train(bool(mask.sum() > 1))  # one patch has no batch statistics
            patches = warp(batch[mask]) if augment else batch[mask]
            with torch.autocast(self.device.type, torch.bfloat16, enabled=use_bf16):
                batch = self._extract(patches, mask)
        with self._head_precision(use_bf16):
            return self.head.head.loss(batch, mask, labels)

    def score(
        self, bags: Bags, rows: Iterable[int], calibrated: bool = True, use_bf16: bool = False
    ) -> Iterator[tuple[Floats, Floats]]:
        """Each bag's probabilities (or else its logits) and its attention, in order."""
        self.eval()
        for some in bags.batches(rows, _SCORING_BATCH):
            with torch.inference_mode():
                batch, mask = self._tensors(bags, some)
                with torch.autocast(self.device.type, torch.bfloat16, enabled=use_bf16):
                    features = self._extract(batch[mask], mask) if self.extractor else batch
                with self._head_precision(use_bf16):
                    outputs = (self.head if calibrated else self.head.head)(features, mask)
                scores, attention = (output.float().cpu().numpy() for output in outputs[:2])
            for row, bag_scores, bag_attention in zip(some, scores, attention, strict=True):
                yield bag_scores.copy(), bag_attention[: bags.sizes[row]]

    def logits(self, bags: Bags, rows: Iterable[int], use_bf16: bool = False) -> Floats:
        was_training = self.training
        logits = np.stack([it for it, _ in self.score(bags, rows, calibrated=False, use_bf16=use_bf16)])
        self.train(was_training)
        return logits

    def renew_statistics(self, bags: Bags, rows: Sequence[int]) -> None:
        if (aggregator := self.head.head.aggregator).keeps_statistics:
            sample = np.random.default_rng(0).permutation(rows)[:_BAGS_FOR_STATISTICS]  # a stride could hit one class
            aggregator.renew_statistics(torch.from_numpy(self.logits(bags, sample)).to(self.device))

    @torch.inference_mode()
    def features(self, bag: Any) -> Floats:
        found: Floats = self.extractor(torch.from_numpy(bag).to(self.device)).cpu().numpy() if self.extractor else bag
        return found

    def _head_precision(self, use_bf16: bool) -> torch.autocast:
        is_able = self.head.head.aggregator.trains_in_bf16
        return torch.autocast(self.device.type, torch.bfloat16, enabled=use_bf16 and is_able)

    def _extract(self, patches: Tensor, mask: Tensor) -> Tensor:
        assert self.extractor
        parts = [patches] if self.training or patches.is_cuda else patches.split(_PATCHES_IN_CACHE)
        return scatter(torch.cat([self.extractor(it) for it in parts]), mask)

    def _tensors(self, bags: Bags, rows: Sequence[int]) -> list[Tensor]:
        return [torch.from_numpy(array).to(self.device) for array in bags.padded(rows)]
