"""The bench's report."""

from pathlib import Path
from typing import Any

from milpe.reports.page import Charts, write_report
from milpe.reports.table import Table, figure, milliseconds

_STAGES = ("read", "extractor", "aggregator")
_PERCENTILES = ("p50_ms", "p95_ms", "p99_ms")
AGGREGATOR_NOTE = (
    "These are the aggregators alone. With a convolutional extractor in front they are a very small part of the "
    "time from file to probability; `milpe bench BUNDLE` shows the share."
)


def bench_tables(report: dict[str, Any]) -> dict[str, Table]:
    if "aggregators" in report:
        return {"Aggregators, one bag, in ms": _aggregator_table(report["aggregators"])}
    tables = {}
    for bundle in report["bundles"]:
        name, rows = bundle["bundle"], bundle["measurements"]
        tables[f"{name}: file to probability, in ms per batch ({bundle['input']})"] = _latency_table(rows)
        tables[f"{name}: start-up and memory of a new process"] = _start_table(rows)
        if all("inference" in row["stages"] for row in rows):
            tables[f"{name}: pixels in host memory to probability, in ms per batch"] = _inference_table(rows)
        for stage, start in (("total", "file"), ("inference", "pixels")):
            if any(row["is_baseline"] and stage in row["stages"] for row in rows):
                tables[f"{name}: speed-up over each baseline, one image from its {start}"] = _speed_up_table(
                    rows, stage
                )
    return tables


def write_bench_report(folder: Path, report: dict[str, Any]) -> None:
    charts = Charts()
    for bundle in report.get("bundles", []):
        _draw_bundle(charts, bundle)
    rows = report.get("aggregators", [])
    for variant in dict.fromkeys(row["variant"] for row in rows):
        scales = {"xscale": "log", "yscale": "log", "xlabel": "instances", "ylabel": "ms per bag"}
        with charts.draw(f"Aggregators: {variant}", 4.6, 3.4, **scales) as axes:
            for name in dict.fromkeys(row["name"] for row in rows):
                own = [row for row in rows if (row["variant"], row["name"]) == (variant, name)]
                axes.plot([row["instances"] for row in own], [row["p50_ms"] for row in own], "o-", label=name)
            for axis in (axes.xaxis, axes.yaxis):
                axis.set_major_formatter("{x:g}")
                axis.set_minor_formatter("")
            axes.legend()
    note = AGGREGATOR_NOTE if rows else ""
    write_report(folder, "bench", report, tables=bench_tables(report), charts=charts.images, note=note)


def _latency_table(rows: list[dict[str, Any]]) -> Table:
    header = ["engine", "batch", "p50", "p95", "p99", "samples", *_STAGES, "its share", "images/s"]
    return Table(
        header,
        [
            [
                row["name"],
                str(row["batch_size"]),
                *(milliseconds(row["stages"]["total"][percentile]) for percentile in _PERCENTILES),
                str(row["stages"]["total"]["samples"]),
                *(milliseconds(row["stages"].get(stage, {}).get("p50_ms")) for stage in _STAGES),
                figure(row["aggregator_share"], ".2%"),
                figure(row["images_per_second"], ",.2f"),
            ]
            for row in rows
        ],
    )


def _start_table(rows: list[dict[str, Any]]) -> Table:
    return Table(
        ["engine", "batch", "import s", "load s", "first result s", "loaded MB", "peak MB"],
        [
            [
                row["name"],
                str(row["batch_size"]),
                *(figure(start[key], ".2f") for key in ("import_s", "load_s", "first_result_s")),
                figure(start["loaded_memory_mb"], ".0f"),
                figure(start["peak_memory_mb"][str(row["batch_size"])], ".0f"),
            ]
            for row in rows
            if (start := row["cold_start"])
        ],
    )


def _inference_table(rows: list[dict[str, Any]]) -> Table:
    return Table(
        ["engine", "batch", "p50", "p95", "p99"],
        [
            [
                row["name"],
                str(row["batch_size"]),
                *(milliseconds(row["stages"]["inference"][it]) for it in _PERCENTILES),
            ]
            for row in rows
        ],
    )


def _speed_up_table(rows: list[dict[str, Any]], stage: str) -> Table:
    times = {row["name"]: row["stages"][stage]["p50_ms"] for row in rows if row["batch_size"] == 1}
    baselines = [row["name"] for row in rows if row["is_baseline"]]
    ours = [name for name in times if name not in baselines]
    return Table(["baseline", *ours], [[it, *(f"{times[it] / times[name]:.2f}x" for name in ours)] for it in baselines])


def _aggregator_table(rows: list[dict[str, Any]]) -> Table:
    return Table(
        ["model", "engine", "instances", "p50", "p95", "p99", "bags/s", "against the first"],
        [
            [
                row["name"],
                row["variant"],
                f"{row['instances']:,}",
                *(milliseconds(row[percentile]) for percentile in _PERCENTILES),
                figure(1000 / row["p50_ms"], ",.0f"),
                f"{row['relative_latency']:.2f}x",
            ]
            for row in rows
        ],
    )


def _draw_bundle(charts: Charts, bundle: dict[str, Any]) -> None:
    rows = sorted(bundle["measurements"], key=lambda row: row["images_per_second"])
    names = [row["name"] + (f", batch {row['batch_size']}" if row["batch_size"] > 1 else "") for row in rows]
    size = 6.5, 1 + 0.3 * len(rows)
    with charts.draw(f"{bundle['bundle']}: file to probability", *size, xlabel="ms per image") as axes:
        times = [1000 / row["images_per_second"] for row in rows]
        bars = axes.barh(names, times, color=["darkgrey" if row["is_baseline"] else "C0" for row in rows])
        axes.bar_label(bars, list(map(milliseconds, times)), padding=3)
    with charts.draw(f"{bundle['bundle']}: stages", *size, xlabel="ms per image") as axes:
        left = [0.0] * len(rows)
        for stage in _STAGES:
            times = [row["stages"].get(stage, {}).get("p50_ms", 0) / row["batch_size"] for row in rows]
            axes.barh(names, times, left=left, label=stage)
            left = [start + time for start, time in zip(left, times, strict=True)]
        axes.legend()
