"""MNIST List (Krishnamoorthy and Wiens, 2024): lists of ten digits, which are positive if they hold a nine."""

import gzip
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from milpe_runtime.arrays import Mask, Pixels
from milpe_runtime.errors import MilpeError

LENGTH, TEST_LISTS, SIDE = 10, 250, 28
_IDX_FILES = ("train-images-idx3", "train-labels-idx1", "t10k-images-idx3", "t10k-labels-idx1")


class Pool(NamedTuple):
    images: Pixels
    """`(n, 1, 28, 28)`"""
    classes: NDArray[Any]


@dataclass(frozen=True)
class Lists:
    images: Pixels
    """`(lists, 10, 1, 28, 28)`"""
    digits: NDArray[Any]

    @property
    def instance_labels(self) -> Mask:
        is_nine: Mask = self.digits == 9
        return is_nine


@cache
def read_mnist(path: Path) -> tuple[Pool, Pool]:
    """The training and test sets of MNIST or Fashion-MNIST: an `.npz` as Keras keeps it, or a folder of IDX files."""
    try:
        if path.is_dir():
            contents = [gzip.decompress((path / f"{name}-ubyte.gz").read_bytes()) for name in _IDX_FILES]
            arrays = [np.frombuffer(it, np.uint8, offset=4 + 4 * it[3]) for it in contents]
        else:
            with np.load(path) as file:
                arrays = [file[name] for name in ("x_train", "y_train", "x_test", "y_test")]
        train, test = (Pool(x.reshape(len(y), 1, SIDE, SIDE), y) for x, y in (arrays[:2], arrays[2:]))
    except (ValueError, KeyError, TypeError, EOFError):
        raise MilpeError(
            f"{path}: not MNIST; give an .npz of x_train, y_train, x_test and y_test, or a folder of *-ubyte.gz"
        ) from None
    return train, test


def mnist_list(
    path: Path, lists: int = 100, places: int = 1, relative: bool = False, seed: int = 0
) -> dict[str, Lists]:
    """The train, val and test lists. The nine lies in the last `places` positions, so G_D is (10 - places) / 9.

    The same digits serve every `places`, and a larger set extends a smaller. `relative` puts an eight before each nine.
    """
    if not 1 <= places <= LENGTH:
        raise MilpeError(f"places must be from 1 to {LENGTH}, not {places}")
    train, test = read_mnist(path)
    first, second = (Pool(*half) for half in zip(*(np.array_split(array, 2) for array in train), strict=True))
    pools = {"train": (first, lists), "val": (second, lists), "test": (test, TEST_LISTS)}
    return {
        split: _draw(pool, count, places, relative, np.random.default_rng([seed, index]))
        for index, (split, (pool, count)) in enumerate(pools.items())
    }


def _draw(pool: Pool, count: int, places: int, relative: bool, random: np.random.Generator) -> Lists:
    draws = random.random((count, LENGTH + 1))  # row by row, so that the first lists do not depend on the count

    def pick(is_wanted: Mask, chances: NDArray[Any]) -> NDArray[Any]:
        return np.asarray(np.flatnonzero(is_wanted)[(chances * is_wanted.sum()).astype(int)])

    chosen = pick(pool.classes != 9, draws[:, :LENGTH])
    chosen[::2, -1] = pick(pool.classes == 9, draws[::2, LENGTH - 1])
    if relative:
        chosen[::2, -2] = pick(pool.classes == 8, draws[::2, LENGTH - 2])
    chosen = np.take_along_axis(chosen, (np.arange(LENGTH) + (draws[:, -1:] * places).astype(int)) % LENGTH, 1)
    return Lists(pool.images[chosen], pool.classes[chosen])
