"""The aggregators by themselves: plain, wrapped and transformer, each through the same export and engine."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from milpe.models.head import Calibrated, Head
from milpe_export.graphs import write_aggregator
from milpe_export.progress import progress
from milpe_runtime import engines
from milpe_runtime.arrays import pad_bags
from milpe_runtime.bench.timing import Key, Latency, time_interleaved
from milpe_runtime.engines.protocol import ModelFiles, Variant
from milpe_runtime.feature_files import BagFormat
from milpe_runtime.synthetic import synthetic_bag

WIDTH = 1024
MODELS = {
    "abmil": ("abmil", "none"),
    "abmil + sinusoidal": ("abmil", "sinusoidal"),
    "abmil + modulated": ("abmil", "modulated"),
    "transmil": ("transmil", "none"),
}


def bench_aggregators(
    variants: Sequence[Variant], bag_sizes: Sequence[int], rounds: int, threads: int | None
) -> list[dict[str, Any]]:
    """The weights are random; time ignores them."""
    heads = {name: (Calibrated(Head(*it, WIDTH, 1), 1, exclusive=False).eval(), WIDTH) for name, it in MODELS.items()}
    rows = []
    with _exported(heads) as files:
        for variant, size in progress(list(product(variants, bag_sizes)), "timing", unit="size"):
            latencies = _time(files, variant, size, rounds, threads)
            rows += [
                {"name": name, "variant": str(variant), "instances": size, **asdict(latency)}
                | {"relative_latency": latency.p50_ms / latencies["abmil"].p50_ms}
                for name, latency in latencies.items()
            ]
    return rows


def head_latencies(heads: Mapping[Key, tuple[Calibrated, int]], bag_size: int) -> dict[Key, Latency]:
    """For heads with their input widths, on onnxruntime and one core."""
    with _exported(heads) as files:
        return _time(files, Variant("onnx"), bag_size, rounds=10, threads=1)


@contextmanager
def _exported(heads: Mapping[Key, tuple[Calibrated, int]]) -> Iterator[dict[Key, ModelFiles]]:
    with tempfile.TemporaryDirectory() as scratch:
        files = {}
        for index, (key, (head, width)) in enumerate(progress(heads.items(), "exporting", unit="model")):
            (folder := Path(scratch, str(index))).mkdir()
            write_aggregator(head, width, folder)
            files[key] = ModelFiles(
                folder, None, width, len(head.slope), has_uncertainty=head.head.aggregator.has_posterior
            )
        yield files


def _time(
    files: Mapping[Key, ModelFiles], variant: Variant, size: int, rounds: int, threads: int | None
) -> dict[Key, Latency]:
    """Each is loaded for its bag size, as it is behind an image grid."""
    with ExitStack() as stack:
        jobs, stopwatches = {}, {}
        for key, own in files.items():
            engine = engines.load_engine(replace(own, bags=BagFormat(size)), variant, threads)
            stack.callback(engine.close)
            jobs[key] = partial(engine.aggregate, *pad_bags([synthetic_bag(size, own.feature_width)]))
            stopwatches[key] = engine.stopwatch
        return {key: Latency.of(samples) for key, samples in time_interleaved(jobs, rounds, stopwatches).items()}
