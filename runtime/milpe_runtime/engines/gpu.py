"""What the GPU engines share: batches of one fixed size, on two lanes, so that one copies while the other computes.

A short batch is run at full size. Libraries pick their kernels by shape, so a batch that varied would let an image's
rounding depend on its neighbours. One shape also needs only one CUDA graph.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Protocol

import numpy as np

from milpe_runtime.arrays import Floats, Mask, Pixels
from milpe_runtime.concurrency import Lender
from milpe_runtime.engines.protocol import ModelFiles, Scores
from milpe_runtime.errors import EngineError

LANES = 2
_BATCH_PIXELS = 24 * 512**2
_MOST_IMAGES = 32


def images_per_batch(files: ModelFiles) -> int:
    recipe = files.recipe
    return int(np.clip(_BATCH_PIXELS // (recipe.instances * recipe.patch**2), 1, _MOST_IMAGES)) if recipe else 1


def batch_shape(files: ModelFiles) -> tuple[int, ...]:
    assert files.recipe
    return images_per_batch(files) * files.recipe.instances, *files.recipe.patch_shape


class Lane(Protocol):
    """A stream with buffers of its own, used by one thread at a time. Results belong to the caller."""

    pixels: Pixels
    """The batch that `extract` and `score` read, in pinned memory."""

    def extract(self) -> Floats: ...

    def score(self) -> Scores:
        """The features stay on the device."""

    def aggregate(self, features: Floats, mask: Mask) -> Scores: ...

    def seconds(self) -> float:
        """What the last call took on the device, copies included."""

    def close(self) -> None: ...


class LaneEngine:
    def __init__(self, files: ModelFiles, open_lane: Callable[[int], Lane], threads: int, lanes: int = LANES) -> None:
        self.images_per_batch, self.lanes = images_per_batch(files), lanes
        self.concurrency = lanes * self.images_per_batch + threads  # a core reads more slowly than a GPU scores
        self._files, self._clock = files, threading.local()
        with ExitStack() as opened:
            self._lanes = []
            for index in range(lanes):
                self._lanes.append(open_lane(index))
                opened.callback(self._lanes[-1].close)
            self._opened = opened.pop_all()
        self._lender = Lender(self._lanes)

    def extract(self, patches: Pixels) -> Floats:
        size, features = batch_shape(self._files)[0], []
        for start in range(0, len(patches), size):
            with self._lane() as lane:
                count = _fill(lane.pixels, [patches[start : start + size]])
                features.append(lane.extract()[:count])
        return np.concatenate(features)

    def score(self, images: Sequence[Pixels]) -> Scores:
        assert self._files.recipe
        if any(len(image) != self._files.recipe.instances for image in images):
            raise EngineError(f"each image must be cut into {self._files.recipe.instances} patches")
        parts = []
        for start in range(0, len(images), self.images_per_batch):
            with self._lane() as lane:
                _fill(lane.pixels, images[start : start + self.images_per_batch])
                parts.append(lane.score())
        return _joined(parts, len(images))

    def aggregate(self, features: Floats, mask: Mask) -> Scores:
        if features.shape != (*mask.shape, self._files.feature_width):
            raise EngineError(f"features of {features.shape} fit neither a mask of {mask.shape} nor the model")
        size, parts = self.images_per_batch, []
        for start in range(0, len(mask), size):
            with self._lane() as lane:
                parts.append(lane.aggregate(features[start : start + size], mask[start : start + size]))
        return _joined(parts, len(mask))

    def stopwatch(self, job: Callable[[], object]) -> float:
        laps: list[float] = []
        self._clock.laps = laps
        try:
            job()
        finally:
            del self._clock.laps
        return sum(laps)

    def close(self) -> None:
        self._lanes.clear()
        self._opened.close()

    @contextmanager
    def _lane(self) -> Iterator[Lane]:
        if not self._lanes:
            raise EngineError("this engine is closed")
        with self._lender.borrow() as lane:
            yield lane
            if hasattr(self._clock, "laps"):
                self._clock.laps.append(lane.seconds())


def _fill(batch: Pixels, parts: Sequence[Pixels]) -> int:
    """A device reads bare bytes, so a wrong type or shape would give numbers rather than an error."""
    end = 0
    for part in parts:
        if part.dtype != np.uint8 or part.shape[1:] != batch.shape[1:]:
            raise EngineError(f"patches must be uint8 of {batch.shape[1:]}, not {part.dtype} of {part.shape[1:]}")
        batch[end : (end := end + len(part))] = part
    return end


def _joined(parts: Sequence[Scores], count: int) -> Scores:
    return Scores(*(np.concatenate(outputs)[:count] for outputs in zip(*(it.arrays for it in parts), strict=True)))
