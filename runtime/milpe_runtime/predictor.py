"""The runtime's front door."""

import os
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Self

import numpy as np

from milpe_runtime.arrays import Floats, Pixels, pad_bags
from milpe_runtime.batching import Batcher
from milpe_runtime.bundle import Bundle
from milpe_runtime.concurrency import map_ahead
from milpe_runtime.engines.protocol import Scores
from milpe_runtime.errors import InputError, MilpeError
from milpe_runtime.images.heatmap import draw_heatmap
from milpe_runtime.images.read import ImageSource, source_name
from milpe_runtime.names import AUTO
from milpe_runtime.selection import open_engine
from milpe_runtime.storage import PathLike


@dataclass(frozen=True)
class Prediction:
    source: str
    """The path as it was given, or the kind of input."""
    probabilities: dict[str, float] = field(default_factory=dict)
    positive: dict[str, bool] = field(default_factory=dict)
    """Whether each label reaches its threshold; in a multi-class task, whether it is the likeliest class."""
    attention: Floats = field(default_factory=lambda: np.empty(0, np.float32), repr=False)
    """Sums to 1. Rows x columns for an image; one score per instance for ready features."""
    heatmap: Pixels | None = field(default=None, repr=False)
    error: str | None = None
    """Set by `predict_many`, in place of all scores, for an input that could not be scored."""
    uncertainty: dict[str, float] = field(default_factory=dict)
    """Each probability's standard deviation under the model's posterior, if it has one."""


class Predictor:
    """Scores images with a bundle. One instance can serve any number of threads.

    A named `engine`, `precision` or `device` is what runs, or construction fails. `threads` bounds the cores that
    inference uses. On a GPU, a call waits up to `max_delay_ms` for concurrent calls to share its batch.
    """

    def __init__(
        self,
        bundle: PathLike | Bundle,
        *,
        engine: str = AUTO,
        precision: str = AUTO,
        device: str = AUTO,
        threads: int | None = None,
        max_delay_ms: float = 2.0,
    ) -> None:
        self.bundle = bundle if isinstance(bundle, Bundle) else Bundle.open(bundle)
        self.engine, self.variant = open_engine(self.bundle, engine, precision, device, threads)
        size, lanes = self.engine.images_per_batch, self.engine.lanes
        self._batcher = Batcher(self._score_images, size, lanes, max_delay_ms / 1000)
        self._state = threading.Condition()
        self._calls, self._closed = 0, False

    def predict(self, source: ImageSource, *, heatmap: bool = False) -> Prediction:
        """Score a path, bytes, a pydicom Dataset or an array. Raises `InputError` if it cannot be scored."""
        recipe = self.bundle.recipe
        if heatmap and not recipe:
            raise MilpeError(f"{self.bundle.folder}: takes ready features, so there is no image to draw a heat map on")
        images: list[Pixels] = []
        with self._in_use():
            if recipe:

                def prepare() -> Pixels:
                    images.append(recipe.read(source))
                    return recipe.cut(images[0])

                scores, attention, spread = self._batcher.submit(prepare)
                attention = attention.reshape(recipe.rows, recipe.columns)
            else:
                ((scores, attention, spread),) = self.engine.aggregate(
                    *pad_bags([self.bundle.read_bag(source)])
                ).by_bag()
        if not np.isfinite(scores).all():
            raise InputError(f"{source_name(source)}: the model's output overflowed in {self.variant.precision}")
        labels = self.bundle.labels
        probabilities = dict(zip(labels, scores.tolist(), strict=True))
        multiclass = self.bundle.task == "multiclass"
        positive = np.arange(len(labels)) == scores.argmax() if multiclass else scores >= self.bundle.thresholds
        return Prediction(
            source_name(source),
            probabilities,
            dict(zip(labels, positive.tolist(), strict=True)),
            attention,
            draw_heatmap(images[0], attention, probabilities) if heatmap else None,
            uncertainty={} if spread is None else dict(zip(labels, spread.tolist(), strict=True)),
        )

    def predict_many(self, sources: Iterable[ImageSource], *, heatmap: bool = False) -> Iterator[Prediction]:
        """Score in order and in constant memory, decoding ahead. A bad input yields a prediction with `error` set."""
        if isinstance(sources, str | bytes | os.PathLike):
            raise MilpeError("predict_many takes several inputs; pass a list, or call predict")
        return map_ahead(partial(self.attempt, heatmap=heatmap), sources, self.engine.concurrency)

    def attempt(self, source: ImageSource, *, heatmap: bool = False) -> Prediction:
        """`predict`, with a bad input's error in the result."""
        try:
            return self.predict(source, heatmap=heatmap)
        except InputError as error:
            return Prediction(source_name(source), error=str(error))

    def close(self) -> None:
        """Wait for the calls under way, then free the engine."""
        with self._state:
            self._closed = True
            self._state.wait_for(lambda: not self._calls)
            self.engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _score_images(self, images: Sequence[Pixels]) -> list[Scores]:
        return self.engine.score(images).by_bag()

    @contextmanager
    def _in_use(self) -> Iterator[None]:
        with self._state:
            if self._closed:
                raise MilpeError("this Predictor is closed")
            self._calls += 1
        try:
            yield
        finally:
            with self._state:
                self._calls -= 1
                self._state.notify_all()
