"""`milpe bench`."""

import tempfile
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from milpe.reports.bench import write_bench_report
from milpe_export.progress import progress
from milpe_runtime import engines
from milpe_runtime.bench.bundles import bench_bundle, synthetic_input
from milpe_runtime.bench.host import describe_host
from milpe_runtime.bundle import Bundle
from milpe_runtime.engines.protocol import Variant
from milpe_runtime.errors import MilpeError
from milpe_runtime.feature_files import MAX_INSTANCES
from milpe_runtime.inputs import find_inputs
from milpe_runtime.names import AUTO
from milpe_runtime.selection import allowed_variants
from milpe_runtime.storage import PathLike


def bench(
    *bundles: PathLike,
    output: PathLike | None = None,
    inputs: Sequence[PathLike] = (),
    baselines: bool = False,
    engine: str = AUTO,
    device: str = AUTO,
    threads: int | None = None,
    batch_sizes: Sequence[int] = (1, 4),
    bag_sizes: Sequence[int] = (24, 256, 4096),
    rounds: int | None = None,
) -> dict[str, Any]:
    """Measure bundles or, given none, the aggregators. Returns the report, and writes it into `output` if given."""
    rounds = (5 if bundles else 30) if rounds is None else rounds
    if min(rounds, *batch_sizes, *bag_sizes) < 1 or max(batch_sizes) > 1024 or max(bag_sizes) > MAX_INSTANCES:
        raise MilpeError(f"rounds and sizes start at 1; a batch is at most 1,024, and a bag {MAX_INSTANCES:,}")
    if not bundles and (baselines or inputs):
        raise MilpeError("--baselines and --input need a bundle to measure")
    opened = list(map(Bundle.open, bundles))
    if output:
        Path(output).mkdir(parents=True, exist_ok=True)
    report: dict[str, Any] = {"host": describe_host(), "rounds": rounds}
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        for bundle in opened:
            variants = _on_one_device(allowed_variants(bundle, engine, AUTO, device))
            files = find_inputs(inputs, features=not bundle.recipe) or [synthetic_input(bundle, scratch)]
            measurements = bench_bundle(
                bundle,
                variants,
                files,
                batch_sizes=sorted({*batch_sizes, *([1] if baselines else [])}),
                rounds=rounds,
                threads=threads,
                baselines=_baselines(bundle, files, variants[0].device, threads, scratch) if baselines else None,
                track=lambda turns: progress(turns, "timing", unit="turn"),
            )
            rows = [
                asdict(row) | {"images_per_second": row.images_per_second, "aggregator_share": row.aggregator_share}
                for row in measurements
            ]
            source = "the given files" if inputs else "a synthetic file"
            entry = {"bundle": str(bundle.folder), "id": bundle.id, "input": source, "measurements": rows}
            report.setdefault("bundles", []).append(entry)
        if not bundles:
            from milpe.benchmarks.aggregators import bench_aggregators  # needs torch

            fitting = engines.variants(engine, "fp32", device)
            variants = _on_one_device([it for it in fitting if it != Variant("torch") or engine == "torch"])
            report["aggregators"] = bench_aggregators(variants, bag_sizes, rounds, threads)
    if output:
        write_bench_report(Path(output), report)
    return report


def _on_one_device(candidates: Sequence[Variant]) -> list[Variant]:
    """The GPU's, if there is one: it would fall idle and slow down during the CPU's long turns."""
    variants = engines.runnable(candidates)
    return [variant for variant in variants if variant.device == variants[0].device]


def _baselines(bundle: Bundle, files: Sequence[Path], device: str, threads: int | None, scratch: Path) -> Any:
    from milpe.benchmarks.baselines import baselines  # needs torch

    return baselines(bundle, files, device, threads, scratch)
