from typing import Any

import click

import milpe
from milpe.cli import options
from milpe.models import AGGREGATORS, POSITIONS
from milpe_runtime.names import AUTO


@click.command()
@click.argument("data", type=click.Path())
@click.option("-o", "--output", type=click.Path(), help="A folder for comparison.html and comparison.json.")
@options.labels
@options.index
@click.option("--model", "models", type=click.Choice(list(AGGREGATORS)), multiple=True, default=["abmil", "transmil"])
@click.option(
    "--position",
    "positions",
    type=click.Choice([AUTO, *POSITIONS]),
    multiple=True,
    default=["sinusoidal", "modulated"],
    help="Each is compared with none.",
)
@click.option("--folds", type=int, help="Cross-validate by patient.  [default: score the test split]")
@click.option("--seeds", default=1, help="Models to train for each row and fold.")
@options.findings
@options.workers
@options.config
@options.feature_options
@options.ray
@options.training_options
@options.as_json
def compare(as_json: bool, **arguments: Any) -> None:
    """Learn which model, and whether position, helps on your data.

    \b
    milpe compare labels.csv --label cardiomegaly --model abmil --model clam-sb --folds 5
    """
    report = milpe.compare(**arguments)
    if as_json:
        return options.show_json(report)
    from milpe.reports.comparison import comparison_tables

    return options.show_tables(comparison_tables(report))
