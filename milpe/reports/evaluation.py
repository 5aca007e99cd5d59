"""The report of a run or an evaluation."""

from pathlib import Path
from typing import Any

import numpy as np

from milpe.reports.comparison import GAIN_HEADER, gain_cells, localisation_tables
from milpe.reports.page import Charts, write_report
from milpe.reports.table import Table, figure, span

_LABELS_DRAWN = 10
_CELLS_ANNOTATED = 64
_SETTLED_SHOWN = 1000


def metrics_table(splits: dict[str, Any]) -> Table:
    def area(figures: dict[str, Any]) -> list[str]:
        return [figure(figures["auroc"]), span(figures["interval"])]

    rows = []
    for split, summary in splits.items():
        for name, label in summary["labels"].items():
            rates = [figure(label[key]) for key in ("threshold", "sensitivity", "specificity")]
            rows.append([name, split, *area(label), str(label["positives"]), str(label["negatives"]), *rates])
        if len(summary["labels"]) > 1:
            rows.append(["(mean)", split, *area(summary), *[""] * 5])
    header = ["label", "split", "AUROC", "95% interval", "positives", "negatives", "threshold", "sens.", "spec."]
    return Table(header, rows)


def evaluation_tables(report: dict[str, Any]) -> dict[str, Table]:
    tables = {"Accuracy": metrics_table(report["splits"])}
    rates = [[split, figure(it["accuracy"]), figure(it["among_candidates"])] for split, it in report["splits"].items()]
    if any(it["among_candidates"] is not None for it in report["splits"].values()):
        tables["The likeliest class"] = Table(["split", "is the true one", "is a candidate"], rates)
    if against := report.get("against"):
        rows = [[label, *gain_cells(test)] for label, test in against.items()]
        tables["AUROC against the other model"] = Table(["label", *GAIN_HEADER], rows)
    return tables | localisation_tables({report["model"]["aggregator"]: report.get("localisation", {})})


def write_evaluation_report(folder: Path, report: dict[str, Any]) -> None:
    """The charts show the last split, which is the test split where there is one."""
    split, summary = list(report["splits"].items())[-1]
    labels = [(name, label) for name, label in summary["labels"].items() if label["roc"]][:_LABELS_DRAWN]
    charts = Charts()
    for title, curve, (x, y), (xlabel, ylabel), style in (
        ("ROC", "roc", ("false_rate", "true_rate"), ("1 - specificity", "sensitivity"), "-"),
        ("Reliability", "reliability", ("predicted", "observed"), ("predicted probability", "observed share"), "o-"),
    ):
        with charts.draw(f"{title} ({split})", xlabel=xlabel, ylabel=ylabel, aspect="equal") as axes:
            axes.plot([0, 1], [0, 1], ":", color="grey")
            lines = [axes.plot(label[curve][x], label[curve][y], style, markersize=3)[0] for _, label in labels]
            axes.legend(lines, [name for name, _ in labels])
    _draw_attention(charts, np.array(summary["mean_attention"]), f"Mean attention per position ({split})")
    if history := report.get("history"):
        with charts.draw("Training", xlabel="epoch") as axes:
            for name in ("training_loss", "validation_loss", "validation_auroc"):
                axes.plot(range(1, len(history) + 1), [epoch[name] for epoch in history], label=name.replace("_", " "))
            axes.legend()
    write_report(
        folder,
        "report",
        report,
        tables=evaluation_tables(report) | _settled_table(report.get("settled", [])),
        charts=charts.images,
    )


def _settled_table(settled: list[dict[str, Any]]) -> dict[str, Table]:
    shown = sorted(settled, key=lambda it: it["confidence"])[:_SETTLED_SHOWN]
    rows = [[str(it["row"]), " | ".join(it["candidates"]), it["label"], figure(it["confidence"])] for it in shown]
    rest = f" (report.json has all {len(settled):,})" if len(shown) < len(settled) else ""
    title = f"What the model settled on for ambiguous training rows, least sure first{rest}"
    return {title: Table(["row", "candidates", "label", "confidence"], rows)} if rows else {}


def _draw_attention(charts: Charts, grid: np.ndarray, title: str) -> None:
    if len(grid) == 1:
        with charts.draw(title, xlabel="position") as axes:
            axes.bar(range(grid.size), grid[0])
        return
    with charts.draw(title, xticks=[], yticks=[]) as axes:
        axes.figure.colorbar(axes.imshow(grid, cmap="inferno", vmin=0))
        for (row, column), share in np.ndenumerate(grid) if grid.size <= _CELLS_ANNOTATED else ():
            colour = "black" if share > 0.6 * grid.max() else "white"
            axes.text(column, row, f"{share:.0%}", ha="center", va="center", color=colour)
