"""Extracts each image's features once. Entries are files written whole, so an interrupted run loses nothing."""

import io
import logging
from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

import numpy as np

from milpe.data.bags import Bags
from milpe.data.manifest import Manifest
from milpe.data.tables import refuse
from milpe_export.extraction import FastExtractor
from milpe_export.progress import progress
from milpe_runtime.arrays import Floats, Mask, Pixels
from milpe_runtime.batching import Batcher
from milpe_runtime.concurrency import map_ahead, usable_cores
from milpe_runtime.errors import InputError, naming
from milpe_runtime.storage import cache_folder, file_digest, json_digest, new_file

logger = logging.getLogger(__name__)

_NPY_HEADER = 128
_MAX_DELAY = 0.05


def cached_features(extractor: FastExtractor, data: Manifest) -> Bags:
    """Each image's features are one `.npy` file. Its name covers the image's bytes and all that shapes them."""
    folder = cache_folder("features") / json_digest([extractor.key, asdict(extractor.variant)])[:24]
    paths = data.paths
    missing: dict[Path, Path] = {}
    problems: dict[int, InputError] = {}

    def locate(row: int) -> Path:
        """Decoding new images now costs little beside extraction, and finds the bad ones before the long work."""
        entry = folder
        try:
            with naming(paths[row]):
                digest = file_digest(paths[row])
            entry = folder / digest[:2] / f"{digest}.npy"
            if not _is_whole(entry, extractor):
                missing[entry] = paths[row]
                extractor.recipe.read(paths[row])
        except InputError as error:
            problems[data.row_numbers[row]] = error
        return entry

    entries = list(progress(map_ahead(locate, range(len(paths)), usable_cores()), "checking", len(paths)))
    refuse(data.source, [f"row {number}: {problems[number]}" for number in sorted(problems)])
    logger.info("features: %d cached, %d to extract (%s)", len(paths) - len(missing), len(missing), extractor.variant)
    if missing:
        _extract(extractor, missing)
    return CachedBags(list(map(str, entries)), (extractor.recipe.instances, extractor.width))


class CachedBags(Bags):
    """Entries have one shape, so a batch is read straight into place. `np.load` would take longer over the header."""

    def __init__(self, entries: Sequence[str], shape: tuple[int, int]) -> None:
        super().__init__(entries, np.load, np.full(len(entries), shape[0]), np.empty(shape[1], np.float32))

    def padded(self, rows: Sequence[int]) -> tuple[Floats, Mask]:
        if self._fit_in_memory:
            return super().padded(rows)
        batch = np.empty((len(rows), self.sizes[0], *self.instance_shape), np.float32)
        for row, bag in zip(rows, batch, strict=True):
            with io.FileIO(self._sources[row]) as file:
                file.seek(_NPY_HEADER)
                if file.readinto(bag) < bag.nbytes:
                    raise InputError(f"{self._sources[row]}: was cut short while in use; run again")
        return batch, np.ones(batch.shape[:2], bool)


def _is_whole(entry: Path, extractor: FastExtractor) -> bool:
    """A power cut can leave a renamed file short."""
    return entry.is_file() and entry.stat().st_size >= _NPY_HEADER + 4 * extractor.recipe.instances * extractor.width


def _extract(extractor: FastExtractor, missing: dict[Path, Path]) -> None:
    with closing(extractor.load()) as engine:

        def run(images: Sequence[Pixels]) -> list[Floats]:
            return np.split(engine.extract(np.concatenate(images)), len(images))

        batcher = Batcher(run, engine.images_per_batch, engine.lanes, _MAX_DELAY)

        def extract(entry: Path) -> None:
            features = batcher.submit(lambda: extractor.recipe.patches(missing[entry]))
            if file_digest(missing[entry]) != entry.stem:
                raise InputError(f"{missing[entry]}: changed while features were being extracted; run again")
            if not np.isfinite(features).all():
                raise InputError(f"{missing[entry]}: overflows {extractor.variant.precision}; pass --precision fp32")
            with new_file(entry) as draft:
                np.save(draft, features)

        for _ in progress(map_ahead(extract, missing, engine.concurrency), "extracting", len(missing)):
            pass
