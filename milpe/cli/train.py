from typing import Any

import click

import milpe
from milpe.cli import options
from milpe.models import AGGREGATORS, POSITIONS
from milpe.settings import Settings


@click.command()
@click.argument("data", type=click.Path())
@click.option("-o", "--output", type=click.Path(), required=True, help="The run folder to write.")
@click.option("--label", "labels", multiple=True, default=Settings.labels, help="A label column; repeat for more.")
@click.option("--model", type=click.Choice(list(AGGREGATORS)), default=Settings.model)
@click.option("--position", type=click.Choice(list(POSITIONS)), default=Settings.position)
@options.feature_options
@click.option("--seed", default=Settings.seed)
@click.option("--epochs", default=Settings.epochs, help="At most this many.")
@click.option("--patience", type=int, help="Epochs without a gain before stopping.  [default: 5 to 20]")
@click.option("--batch-size", type=int, help="Bags to a step.  [default: by the size of the data]")
@click.option("--learning-rate", type=float, help="[default: by the extractor]")
@click.option("--feature-spread", type=float, help="Scale features to this deviation.  [default: by the model]")
@click.option("--weight-decay", default=Settings.weight_decay)
@options.overwrite
@options.as_json
def train(as_json: bool, **arguments: Any) -> None:
    """Train a model on a manifest.

    DATA is a CSV or xlsx table with `path`, the label columns, and optionally `patient` and `split`.

    \b
    milpe train labels.csv --label cardiomegaly -o run
    """
    run = milpe.train(**arguments)
    if as_json:
        return options.show_json({"run": str(run.folder), "splits": run.metrics})
    from milpe.reports.evaluation import metrics_table

    return options.show_tables({f"Report: {run.folder / 'report.html'}": metrics_table(run.metrics)})
