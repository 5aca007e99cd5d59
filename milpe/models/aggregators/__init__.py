"""An aggregator is an `nn.Module` built as `Aggregator(width, outputs)`.

It takes features `(bags, n, width)` and a mask `(bags, n)` that is true on each bag's leading, real instances.
"""

from typing import NamedTuple

from torch import Tensor

_IGNORED = -1e30  # finite, as TensorRT mishandles infinite constants


class Pooled(NamedTuple):
    logits: Tensor
    """`(bags, outputs)`"""
    attention: Tensor
    """`(bags, n)`: sums to 1 over each bag, and is 0 on padding."""


def masked_softmax(scores: Tensor, mask: Tensor) -> Tensor:
    return scores.where(mask, _IGNORED).softmax(-1)
