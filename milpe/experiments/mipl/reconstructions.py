"""Sets built as the MIPL benchmarks are described. They are not those benchmarks, whose generator is unpublished."""

from pathlib import Path

import numpy as np

from milpe.data.mipl_files import MiplSet
from milpe.data.mnist_list import read_mnist
from milpe_runtime.errors import MilpeError

_TARGETS = {"mnist": (0, 2, 4, 6, 8), "fmnist": (0, 1, 4, 7, 8)}  # T-shirt, trouser, coat, sneaker and bag
_SIZES = {"mnist": (35, 48), "fmnist": (36, 48), "birdsong": (25, 76)}
_BAGS_A_CLASS = {"train": 70, "test": 30}
_POSITIVE_SHARE = 0.08


def reconstruct(name: str, source: Path, false_candidates: int, split: int) -> MiplSet:
    """Each `split` draws its own bags. No image, and no recording, is on both of its sides."""
    random = np.random.default_rng(split)
    features, classes, is_test = _birdsong(source, random) if name == "birdsong" else _images(name, source, random)
    count = classes.max()
    if not 0 <= false_candidates < count - 1:
        raise MilpeError(f"{name} has {count} classes, so r must be from 0 to {count - 2}")
    found = MiplSet([], [], [], [])
    for side, bags in _BAGS_A_CLASS.items():
        pools = [np.flatnonzero((classes == own) & (is_test == (side == "test"))) for own in range(count + 1)]
        for own in np.tile(np.arange(1, count + 1), bags).tolist():
            size = random.integers(*_SIZES[name], endpoint=True)
            positives = max(round(_POSITIVE_SHARE * size), 1)
            rows = np.concatenate([random.choice(pools[own], positives), random.choice(pools[0], size - positives)])
            found.bags.append(features[random.permutation(rows)].astype(np.float32))
            others = random.permutation([it for it in range(1, count + 1) if it != own])  # whatever r is
            found.candidates.append(sorted([own, *others[:false_candidates].tolist()]))
            found.classes.append(own)
            found.splits.append(side)  # type: ignore[union-attr]
    return found


def _images(name: str, source: Path, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Instances, their classes (0 for a negative) and whether each is for the test side."""
    images, kinds = read_mnist(source)[0]
    classes = sum(number * (kinds == kind) for number, kind in enumerate(_TARGETS[name], start=1))
    return images.reshape(len(images), -1) / np.float32(255), np.asarray(classes), random.random(len(images)) < 0.3


def _birdsong(source: Path, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    try:
        with np.load(source) as file:
            features, recordings, classes = file["features"], file["recording"], file["species"].astype(int).clip(0)
    except (ValueError, KeyError, TypeError):
        raise MilpeError(f"{source}: not an .npz of features, recording and species") from None
    for _ in range(100):
        is_test = (random.random(recordings.max() + 1) < 0.3)[recordings]
        if set(classes[is_test]) == set(classes[~is_test]):
            return features, classes, is_test
    raise MilpeError(f"{source}: a species is in too few recordings to be on both sides of a split")
