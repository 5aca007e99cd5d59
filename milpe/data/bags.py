"""Bags for training, held in memory if they fit a budget, and otherwise read for each use."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from milpe.data.checking import read_each
from milpe.data.manifest import Manifest
from milpe.data.tables import refuse
from milpe_runtime.arrays import Mask, pad_bags

MEMORY_BUDGET = 512 * 2**20
_BATCH_BYTES = 256 * 2**20


class Bags:
    """A bag is `(instances, ...)`: features, or patches for an extractor that is trained with the head."""

    def __init__(
        self, sources: Sequence[Any], read: Callable[[Any], NDArray[Any]], sizes: NDArray[Any], instance: NDArray[Any]
    ) -> None:
        self._sources, self._read, self.sizes = sources, read, sizes
        self.instance_shape, self._instance_bytes = instance.shape, instance.nbytes
        self._fit_in_memory = sizes.sum() * instance.nbytes <= MEMORY_BUDGET
        self._held: dict[int, NDArray[Any]] = {}

    @classmethod
    def of(cls, arrays: Sequence[NDArray[Any]]) -> Self:
        return cls(arrays, np.asarray, np.array([len(bag) for bag in arrays]), arrays[0][0])

    @classmethod
    def checked(cls, manifest: Manifest, read: Callable[[Path], NDArray[Any]]) -> Self:
        problems: list[str] = []
        sizes, first = [], None
        for row, bag in read_each(read, manifest.paths, manifest.row_numbers, problems):
            first = bag[0] if first is None else first
            sizes.append(len(bag))
            if bag.shape[1:] != first.shape:
                number, name = manifest.row_numbers[row], manifest.names[row]
                problems.append(f"row {number}: {name}: is {bag.shape[1]} wide, but earlier bags are {len(first)}")
        refuse(manifest.source, problems)
        assert first is not None
        return cls(manifest.paths, read, np.array(sizes), first)

    def __getitem__(self, row: int) -> NDArray[Any]:
        bag = self._held.get(row)
        if bag is None:
            bag = self._read(self._sources[row])
            if self._fit_in_memory:
                self._held[row] = bag
        return bag

    def padded(self, rows: Sequence[int]) -> tuple[Any, Mask]:
        return pad_bags([self[row] for row in rows])

    def __getstate__(self) -> dict[str, Any]:
        """A worker process reads the files for itself."""
        return self.__dict__ | {"_held": {}}

    def batches(self, rows: Iterable[int], size: int) -> Iterator[list[int]]:
        """Up to `size` bags each, and fewer where padding to the longest would take too much memory."""
        batch: list[int] = []
        longest = 0
        for row in rows:
            longest = max(longest, self.sizes[row])
            if len(batch) == size or (batch and (len(batch) + 1) * longest * self._instance_bytes > _BATCH_BYTES):
                yield batch
                batch, longest = [], self.sizes[row]
            batch.append(row)
        if batch:
            yield batch
