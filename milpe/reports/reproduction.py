"""The reports of `milpe reproduce`: our figures beside the published ones."""

from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

from milpe.reports.page import Charts, write_report
from milpe.reports.table import Table, figure, span


def mnist_list_tables(report: dict[str, Any]) -> dict[str, Table]:
    header = [
        "method",
        "position",
        "lists",
        "G_D",
        "measured",
        "AUROC",
        "quartiles",
        "published",
        "s",
        "s to published",
    ]
    rows = [
        [
            *(row["method"], row["position"], f"{row['lists']:,}", f"{row['level']}%", figure(row["g_d"], ".0%")),
            *(figure(row["quartiles"][1]), span(row["quartiles"][::2]), figure(row["published"])),
            *(figure(row[key], ".1f") for key in ("seconds", "seconds_to_published")),
        ]
        for row in report["rows"]
    ]
    step = f", {report['batch_size']} lists a step" if report["batch_size"] else ""
    return {f"Median test AUROC of {report['seeds']} seeds ({report['recipe']} recipe{step})": Table(header, rows)}


def write_mnist_list_report(folder: Path, report: dict[str, Any]) -> None:
    charts = Charts()
    for (lists, method), rows in groupby(report["rows"], itemgetter("lists", "method")):
        with charts.draw(f"{method}, {lists:,} lists", xlabel="G_D in %", ylabel="test AUROC") as axes:
            for position, group in groupby(rows, itemgetter("position")):
                own = sorted(group, key=itemgetter("level"))
                levels = [row["level"] for row in own]
                low, middle, high = zip(*(row["quartiles"] for row in own), strict=True)
                (line,) = axes.plot(levels, middle, "o-", label=position)
                axes.fill_between(levels, low, high, color=line.get_color(), alpha=0.15)
                axes.plot(levels, [row["published"] for row in own], "x:", color=line.get_color())
            axes.legend()
    note = (
        "Crosses are the figures of Krishnamoorthy and Wiens (2024); for any encoding, those of their wrapper. Bands "
        "are the quartiles over seeds. Seconds are medians on one core: of the whole training, and until validation "
        "AUROC first reached the published figure."
    )
    page = {"title": f"milpe reproduce {report['experiment']}", "charts": charts.images, "note": note}
    write_report(folder, report["experiment"], report, template="tables", tables=mnist_list_tables(report), **page)


def mipl_tables(report: dict[str, Any]) -> dict[str, Table]:
    rows = [
        [
            *(row["data"], str(row["r"] or "-"), row["method"]),
            *(figure(row[key]) for key in ("accuracy", "deviation", "published")),
            figure(row["seconds"], ".1f"),
        ]
        for row in report["rows"]
    ]
    header = ["data", "r", "method", "accuracy", "deviation", "published", "s on one core"]
    return {f"Mean test accuracy of {report['splits']} split(s) ({report['recipe']} recipe)": Table(header, rows)}


def write_mipl_report(folder: Path, report: dict[str, Any]) -> None:
    note = "Published figures are those of Yang et al. (2025). A reconstruction is not the benchmark that they used."
    page = {"title": "milpe reproduce mipl", "tables": mipl_tables(report), "charts": {}, "note": note}
    write_report(folder, "mipl", report, template="tables", **page)
