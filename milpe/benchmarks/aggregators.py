"""The aggregators by themselves: plain, wrapped and transformer, each through the same export and engine."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from milpe.models.head import Calibrated, Head
from milpe_export.graphs import write_aggregator
from milpe_export.progress import progress
from milpe_runtime import engines
from milpe_runtime.arrays import pad_bags
from milpe_runtime.bench.timing import Latency, time_interleaved
from milpe_runtime.engines.protocol import ModelFiles, Variant
from milpe_runtime.synthetic import synthetic_bag

WIDTH = 1024
MODELS = {
    "abmil": ("abmil", "none"),
    "abmil + sinusoidal": ("abmil", "sinusoidal"),
    "transmil": ("transmil", "none"),
}


def bench_aggregators(
    variants: Sequence[Variant], bag_sizes: Sequence[int], rounds: int, threads: int | None, scratch: Path
) -> list[dict[str, Any]]:
    """Each is loaded for its bag size, as it is behind an image grid. The weights are random; time ignores them."""
    folders = {name: scratch / str(index) for index, name in enumerate(MODELS)}
    for name, folder in progress(folders.items(), "exporting", unit="model"):
        folder.mkdir()
        write_aggregator(Calibrated(Head(*MODELS[name], WIDTH, 1), 1, exclusive=False).eval(), WIDTH, folder)
    rows = []
    for variant, size in progress(list(product(variants, bag_sizes)), "timing", unit="size"):
        bag = pad_bags([synthetic_bag(size, WIDTH)])
        with ExitStack() as stack:
            files = {name: ModelFiles(folder, None, WIDTH, 1, bag_size=size) for name, folder in folders.items()}
            loaded = {
                name: stack.enter_context(closing(engines.load_engine(files[name], variant, threads))) for name in files
            }
            jobs = {name: partial(engine.aggregate, *bag) for name, engine in loaded.items()}
            seconds = time_interleaved(jobs, rounds, {name: engine.stopwatch for name, engine in loaded.items()})
        latencies = {name: Latency.of(samples) for name, samples in seconds.items()}
        rows += [
            {"name": name, "variant": str(variant), "instances": size, **asdict(latency)}
            | {"relative_latency": latency.p50_ms / latencies["abmil"].p50_ms}
            for name, latency in latencies.items()
        ]
    return rows
