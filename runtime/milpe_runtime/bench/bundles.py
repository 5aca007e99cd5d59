"""Times a bundle from file to probability, and stage by stage."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import cv2
import numpy as np

from milpe_runtime.arrays import pad_bags
from milpe_runtime.bench.cold_start import ColdStart, measure_cold_start
from milpe_runtime.bench.timing import Job, Latency, Stopwatch, time_interleaved
from milpe_runtime.bundle import Bundle
from milpe_runtime.engines.protocol import Variant
from milpe_runtime.predictor import Predictor
from milpe_runtime.synthetic import synthetic_bag, synthetic_image

Stages = Mapping[str, Job]
"""The jobs of one table row, by stage: `total`, and any of `read`, `extractor`, `aggregator` and
`inference`, which is from pixels in host memory to probability."""


@dataclass(frozen=True)
class Measurement:
    """Latencies are for the whole batch. `total` overlaps reading with inference, so it can be below their sum."""

    name: str
    batch_size: int
    stages: dict[str, Latency]
    is_baseline: bool = False
    cold_start: ColdStart | None = None

    @property
    def images_per_second(self) -> float:
        return 1000 * self.batch_size / self.stages["total"].p50_ms

    @property
    def aggregator_share(self) -> float | None:
        aggregator = self.stages.get("aggregator")
        return aggregator.p50_ms / self.stages["total"].p50_ms if aggregator else None


def synthetic_input(bundle: Bundle, folder: Path) -> Path:
    """A JPEG of the size that the model resizes to, or a bag of features."""
    if recipe := bundle.recipe:
        image = synthetic_image(recipe.rows * recipe.patch, recipe.columns * recipe.patch, recipe.channels)
        (path := folder / "synthetic.jpg").write_bytes(cv2.imencode(".jpg", image)[1].tobytes())
    else:
        bag = synthetic_bag(bundle.bags.usual_size or 1000, bundle.feature_width)
        arrays = {"features": bag[:, :-2], "coords": bag[:, -2:]} if bundle.bags.has_coordinates else {"features": bag}
        np.savez(path := folder / "synthetic.npz", allow_pickle=False, **arrays)
    return path


def bench_bundle(
    bundle: Bundle,
    variants: Sequence[Variant],
    inputs: Sequence[Path],
    *,
    batch_sizes: Sequence[int] = (1, 4),
    rounds: int = 5,
    threads: int | None = None,
    baselines: Mapping[str, Stages] | None = None,
    track: Callable[[range], Iterable[int]] = iter,
) -> list[Measurement]:
    """Every variant at every batch size, taking turns with the `baselines`, which score one image a call."""
    rows: dict[tuple[str, int], Stages] = {(name, 1): stages for name, stages in (baselines or {}).items()}
    stopwatches: dict[Hashable, Stopwatch] = {}
    with ExitStack() as stack:
        for variant in variants:
            options = {"engine": variant.engine, "precision": variant.precision, "device": variant.device}
            predictor = stack.enter_context(Predictor(bundle, threads=threads, **options))  # type: ignore[arg-type]
            for size in batch_sizes:
                rows[str(variant), size] = _stages(predictor, cycle(inputs), size)
                on_device = {((str(variant), size), stage) for stage in ("extractor", "aggregator")}
                stopwatches |= dict.fromkeys(on_device, predictor.engine.stopwatch)
        jobs: dict[Hashable, Job] = {(row, stage): job for row, stages in rows.items() for stage, job in stages.items()}
        seconds = time_interleaved(jobs, rounds, stopwatches, track=track)
    starts = {str(it): measure_cold_start(bundle.folder, it, threads, inputs, batch_sizes) for it in variants}
    return [
        Measurement(
            name,
            size,
            {stage: Latency.of(seconds[(name, size), stage]) for stage in stages},
            is_baseline=name not in starts,
            cold_start=starts.get(name),
        )
        for (name, size), stages in rows.items()
    ]


def _stages(predictor: Predictor, inputs: Iterator[Path], size: int) -> Stages:
    recipe, engine = predictor.bundle.recipe, predictor.engine
    load = recipe.patches if recipe else predictor.bundle.read_bag

    def read() -> list[np.ndarray]:
        return [load(path) for path in islice(inputs, size)]

    def total() -> object:
        if size == 1:
            return predictor.predict(next(inputs))
        results = list(predictor.predict_many(list(islice(inputs, size))))
        return [predictor.predict(result.source) for result in results if result.error]  # raises, naming the file

    stages: dict[str, Job] = {"read": read}
    bags = read()
    if recipe:
        stages["extractor"] = partial(engine.extract, np.concatenate(bags))
        if predictor.variant.device_kind == "cuda":  # there, reading takes longer than all the rest
            stages["inference"] = partial(engine.score, bags)
        bags = [engine.extract(bags[0])] * size
    return stages | {"aggregator": partial(engine.aggregate, *pad_bags(bags)), "total": total}
