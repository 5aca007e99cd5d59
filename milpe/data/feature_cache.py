"""Extracts each image's features once. Entries are files written whole, so an interrupted run loses nothing."""

import io
import logging
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from milpe.cluster import IMAGES_A_CALL, map_on_cluster, threads_here
from milpe.data.bags import Bags
from milpe.data.checking import read_each
from milpe.data.manifest import Manifest
from milpe.data.tables import refuse
from milpe_export.extraction import FastExtractor
from milpe_export.progress import progress
from milpe_runtime import engines
from milpe_runtime.arrays import Floats, Mask, Pixels
from milpe_runtime.batching import Batcher
from milpe_runtime.concurrency import map_ahead
from milpe_runtime.engines.protocol import Engine, ModelFiles, Variant
from milpe_runtime.errors import InputError, naming
from milpe_runtime.storage import cache_folder, file_digest, json_digest, new_file

logger = logging.getLogger(__name__)

_NPY_HEADER = 128
_MAX_DELAY = 0.05


def cached_features(extractor: FastExtractor, data: Manifest, ray: str | None = None) -> Bags:
    """Each image's features are one `.npy` file. Its name covers the image's bytes and all that shapes them."""
    folder = cache_folder("features") / json_digest([extractor.key, asdict(extractor.variant)])[:24]
    cache, paths = _Cache(folder, extractor.files, extractor.variant), [str(it) for it in data.paths]
    problems: list[str] = []
    mapper = partial(map_on_cluster, ray, chunk=64) if ray else None
    found = [it for _, it in read_each(cache.look_up, paths, data.row_numbers, problems, mapper)]
    refuse(data.source, problems)
    missing = {entry: path for path, (entry, is_there) in zip(paths, found, strict=True) if not is_there}

    logger.info("features: %d cached, %d to extract (%s)", len(paths) - len(missing), len(missing), extractor.variant)
    if jobs := list(missing.items()):
        with ExitStack() as stack:
            if ray:
                done = map_on_cluster(ray, cache.fill, jobs, IMAGES_A_CALL)
            else:
                engine = stack.enter_context(closing(cache.loaded[0]))
                done = stack.enter_context(closing(map_ahead(cache.fill, jobs, engine.concurrency)))
            for _ in progress(done, "extracting", len(jobs)):
                pass
    return CachedBags([entry for entry, _ in found], (extractor.recipe.instances, extractor.width))


@dataclass
class _Cache:
    """The work on one image, here or on a cluster."""

    folder: Path
    files: ModelFiles
    variant: Variant

    def look_up(self, image: str) -> tuple[str, bool]:
        """Its entry, and whether that is there. If not, decoding it now finds a bad one before the long work."""
        assert self.files.recipe
        with naming(image):
            digest = file_digest(Path(image))
        entry = self.folder / digest[:2] / f"{digest}.npy"
        size = _NPY_HEADER + 4 * self.files.recipe.instances * self.files.feature_width
        if not (is_there := entry.is_file() and entry.stat().st_size >= size):  # a power cut can leave it short
            self.files.recipe.read(image)
        return str(entry), is_there

    @cached_property
    def loaded(self) -> tuple[Engine, Batcher[Pixels, Floats]]:
        engine = engines.load_engine(self.files, self.variant, threads_here())

        def run(images: Sequence[Pixels]) -> list[Floats]:
            return np.split(engine.extract(np.concatenate(images)), len(images))

        return engine, Batcher(run, engine.images_per_batch, engine.lanes, _MAX_DELAY)

    def fill(self, job: tuple[str, str]) -> None:
        assert self.files.recipe
        entry, image = map(Path, job)
        features = self.loaded[1].submit(partial(self.files.recipe.patches, image))
        if file_digest(image) != entry.stem:
            raise InputError(f"{image}: changed while features were being extracted; run again")
        if not np.isfinite(features).all():
            raise InputError(f"{image}: overflows {self.variant.precision}; pass --precision fp32")
        with new_file(entry) as draft:
            np.save(draft, features)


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
