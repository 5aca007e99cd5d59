"""Array types, and the padding that lets bags of different sizes share a batch."""

from collections.abc import Sequence
from typing import TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

Pixels: TypeAlias = NDArray[np.uint8]
Floats: TypeAlias = NDArray[np.float32]
Mask: TypeAlias = NDArray[np.bool_]
Bag = TypeVar("Bag", Floats, Pixels)


def pad_bags(bags: Sequence[Bag]) -> tuple[Bag, Mask]:
    """Stack bags as `(bags, n, ...)` with zeros after each bag's end; the mask is true on real instances."""
    sizes = np.array([len(bag) for bag in bags])
    mask: Mask = np.arange(sizes.max()) < sizes[:, None]
    if len(bags) == 1:
        return bags[0][None], mask
    if mask.all():
        return np.stack(bags), mask
    features = np.zeros_like(bags[0], shape=(*mask.shape, *bags[0].shape[1:]))
    for row, bag in zip(features, bags, strict=True):
        row[: len(bag)] = bag
    return features, mask


def relative_error(found: Floats, expected: Floats) -> float:
    return float(np.linalg.norm(found - expected) / max(float(np.linalg.norm(expected)), 1e-12))
