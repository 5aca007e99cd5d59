"""What the CPU engines share: each core takes one patch at a time, which keeps its work in cache."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeAlias

import numpy as np

from milpe_runtime.arrays import Floats, Mask, Pixels, pad_bags
from milpe_runtime.bench.timing import wall_clock
from milpe_runtime.engines.protocol import ModelFiles, Scores, Variant
from milpe_runtime.images.recipe import Recipe

Extractor: TypeAlias = Callable[[Pixels], Floats]
Aggregator: TypeAlias = Callable[[Floats, Mask], Scores]

_CHUNK_PIXELS = 192 * 192  # below this, a call's overhead outweighs the cache


def chunk_size(recipe: Recipe) -> int:
    """Patches to a call. It divides the grid, so that no call mixes two images."""
    fitting = max(_CHUNK_PIXELS // recipe.patch**2, 1)
    return max(size for size in range(1, fitting + 1) if recipe.instances % size == 0)


class CpuEngine(ABC):
    images_per_batch = 1

    def __init__(self, files: ModelFiles, variant: Variant, threads: int) -> None:
        self._files, self._variant, self._threads = files, variant, threads
        self._chunk = chunk_size(files.recipe) if files.recipe else 1
        chunks_per_image = files.recipe.instances // self._chunk if files.recipe else 1
        # One image more than the cores can take, so that the next is decoded while these run.
        self.lanes = self.concurrency = -(-threads // chunks_per_image) + 1
        self._aggregators: dict[int | None, Aggregator] = {}
        if files.recipe:
            self._extractor, callers = self._load_extractor((self._chunk, *files.recipe.patch_shape))
            self._pool = ThreadPoolExecutor(callers, "milpe-extract")
        if files.outputs:
            self._aggregator(files.usual_instances)

    @abstractmethod
    def _load_extractor(self, shape: tuple[int, ...]) -> tuple[Extractor, int]:
        """A thread-safe function for input of exactly this shape, and how many threads should be calling it."""

    @abstractmethod
    def _load_aggregator(self, instances: int | None, threads: int) -> Aggregator:
        """A thread-safe function. With `instances` it takes one bag of that size, and can fold all that is position."""

    def extract(self, patches: Pixels) -> Floats:
        chunks = [patches[start : start + self._chunk] for start in range(0, len(patches), self._chunk)]
        if len(chunks[-1]) < self._chunk:
            chunks[-1] = np.resize(chunks[-1], (self._chunk, *patches.shape[1:]))
        return np.concatenate(list(self._pool.map(self._extractor, chunks)))[: len(patches)]

    def aggregate(self, features: Floats, mask: Mask) -> Scores:
        usual = self._files.usual_instances
        return self._aggregator(usual if mask.shape == (1, usual) else None)(features, mask)

    def score(self, images: Sequence[Pixels]) -> Scores:
        return self.aggregate(*pad_bags([self.extract(patches) for patches in images]))

    def stopwatch(self, job: Callable[[], object]) -> float:
        return wall_clock(job)

    def close(self) -> None:
        if self._files.recipe and hasattr(self, "_extractor"):
            self._pool.shutdown()
            del self._extractor
        self._aggregators.clear()

    def _aggregator(self, instances: int | None) -> Aggregator:
        if instances not in self._aggregators:
            # Beside an extractor the cores are taken, and the bags are small.
            self._aggregators[instances] = self._load_aggregator(instances, 1 if self._files.recipe else self._threads)
        return self._aggregators[instances]
