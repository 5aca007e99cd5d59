"""One loss for each kind of label: logits and targets, both `(bags, outputs)`, to a scalar."""

from collections.abc import Callable
from typing import TypeAlias

import torch.nn.functional as F
from torch import Tensor

Objective: TypeAlias = Callable[[Tensor, Tensor], Tensor]


def independent_labels(logits: Tensor, targets: Tensor) -> Tensor:
    """Binary cross-entropy over the labels that are known."""
    known = ~targets.isnan()
    return F.binary_cross_entropy_with_logits(logits, targets.nan_to_num(), known, reduction="sum") / known.sum()


OBJECTIVES: dict[str, Objective] = {
    "binary": independent_labels,
    "multilabel": independent_labels,
    "multiclass": F.cross_entropy,
}
