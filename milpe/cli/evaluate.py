from typing import Any

import click

import milpe
from milpe.cli import options


@click.command()
@click.argument("model", metavar="RUN_OR_BUNDLE", type=click.Path())
@click.argument("data", type=click.Path())
@click.option("-o", "--output", type=click.Path(), help="A folder for report.html and report.json.")
@click.option("--split", type=click.Choice(["auto", "train", "val", "test", "all"]), default="auto")
@click.option("--against", type=click.Path(), help="Another run or bundle, for a paired test.")
@options.findings
@options.index
@options.as_json
def evaluate(as_json: bool, **arguments: Any) -> None:
    """Measure a run or a bundle on labelled data.

    It scores the test split, or the whole of a new table that has no splits.

    \b
    milpe evaluate bundle other-hospital.csv -o report/
    """
    report = milpe.evaluate(**arguments)
    if as_json:
        return options.show_json(report)
    from milpe.reports.evaluation import evaluation_tables

    return options.show_tables(evaluation_tables(report))
