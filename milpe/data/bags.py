"""Bags for training, held in memory up to a budget and read again beyond it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from milpe.data.manifest import Manifest
from milpe.data.tables import refuse
from milpe_export.progress import progress
from milpe_runtime.errors import InputError

MEMORY_BUDGET = 512 * 2**20
_BATCH_BYTES = 256 * 2**20


class Bags:
    """A bag is `(instances, ...)`: features, or patches for an extractor that is trained with the head."""

    def __init__(self, manifest: Manifest, files: Sequence[Path], read: Callable[[Path], NDArray[Any]]) -> None:
        """Reads each file once, so that all bad ones are reported together, before any training."""
        self._files, self._read = files, read
        self._held: dict[int, NDArray[Any]] = {}
        self.sizes = np.zeros(len(files), int)
        self.instance_shape: tuple[int, ...] = ()
        problems, used = [], 0
        for row, file in enumerate(progress(files, "reading", unit="bag")):
            try:
                bag = read(file)
                self.instance_shape = self.instance_shape or bag.shape[1:]
                if bag.shape[1:] != self.instance_shape:
                    raise InputError(f"{file}: is {bag.shape[1]} wide, but earlier bags are {self.instance_shape[0]}")
            except InputError as error:
                problems.append(f"row {manifest.row_numbers[row]}: {error}")
                continue
            self.sizes[row], self._instance_bytes = len(bag), bag[0].nbytes
            if (used := used + bag.nbytes) <= MEMORY_BUDGET:
                self._held[row] = bag
        refuse(manifest.source, problems)

    def __getitem__(self, row: int) -> NDArray[Any]:
        return self._held[row] if row in self._held else self._read(self._files[row])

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
