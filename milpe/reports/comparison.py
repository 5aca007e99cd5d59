"""The report of `milpe compare`."""

from pathlib import Path
from typing import Any

from milpe.reports.page import Charts, write_report
from milpe.reports.table import Table, figure, milliseconds, span


def comparison_tables(report: dict[str, Any]) -> dict[str, Table]:
    rows, how = report["rows"], f"{report['folds']}-fold cross-validation" if report["folds"] else "test split"
    header = ["model", "position", "AUROC", "95% interval", "seeds' quartiles", "accuracy", *GAIN_HEADER, "ms per bag"]
    accuracy = [
        [
            *(row["model"], row["position"], figure(row["auroc"]), span(row["interval"])),
            " ".join(map(figure, row["quartiles_over_seeds"])) if report["seeds"] > 1 else "-",
            figure(row["accuracy"]),
            *gain_cells(row["against_none"]),
            milliseconds(row["latency_ms"]),
        ]
        for row in rows
    ]
    title = f"{', '.join(report['labels'])}: {how}, {report['bags']:,} bags, {report['seeds']} seed(s)"
    located = {f"{row['model']}, {row['position']}": row["localisation"] for row in rows}
    return {title: Table(header, accuracy)} | localisation_tables(located)


GAIN_HEADER = ["gain", "its interval", "p"]


def gain_cells(test: dict[str, Any] | None) -> list[str]:
    return [figure(test["gain"], "+.3f"), span(test["interval"]), figure(test["p"])] if test else ["-"] * 3


def localisation_tables(models: dict[str, dict[str, Any]]) -> dict[str, Table]:
    rows = [
        [model, label, str(it["bags"]), *(figure(it[key], ".0%") for key in ("g_d", "top_instance_hits", "by_chance"))]
        for model, labels in models.items()
        for label, it in labels.items()
    ]
    header = ["model", "label", "bags", "G_D", "top instance hits", "by chance"]
    return {"Attention on the findings": Table(header, rows)} if rows else {}


def write_comparison_report(folder: Path, report: dict[str, Any]) -> None:
    charts = Charts()
    with charts.draw("Accuracy against latency", 7, 4, xlabel="ms per bag", ylabel="AUROC") as axes:
        for row in report["rows"]:
            (dot,) = axes.plot(row["latency_ms"], row["auroc"], "o", label=f"{row['model']}, {row['position']}")
            if row["interval"]:
                axes.vlines(row["latency_ms"], *row["interval"], color=dot.get_color(), alpha=0.4)
        axes.set_xlim(0, 1.1 * max(row["latency_ms"] for row in report["rows"]))
        axes.figure.legend(loc="outside right upper")
    note = (
        "Gains are over the same model with no encoding. Intervals and p come from 1,000 paired resamples of whole "
        f"patients. Latency is of the head alone, for a bag of {report['bag_size']:,}, on onnxruntime and one core."
    )
    page = {"title": "milpe compare", "tables": comparison_tables(report), "charts": charts.images, "note": note}
    write_report(folder, "comparison", report, template="tables", **page)
