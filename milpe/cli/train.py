import json
from typing import Any

import click

import milpe
from milpe.cli import options
from milpe.models import AGGREGATORS, POSITIONS
from milpe.settings import Settings
from milpe_runtime.names import AUTO


def _parse_options(ctx: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> dict[str, Any]:
    try:
        return {name.replace("-", "_"): json.loads(value) for name, value in (it.lower().split("=") for it in texts)}
    except ValueError:
        raise click.BadParameter("expected NAME=VALUE, such as hidden=256 or exact=true") from None


@click.command()
@click.argument("data", type=click.Path())
@click.option("-o", "--output", type=click.Path(), required=True, help="The run folder to write.")
@options.labels
@options.index
@click.option("--model", type=click.Choice(list(AGGREGATORS)), default=Settings.model)
@click.option(
    "--option",
    "model_options",
    multiple=True,
    callback=_parse_options,
    metavar="NAME=VALUE",
    help="Of the model; repeat for more.",
)
@click.option(
    "--position",
    type=click.Choice([AUTO, *POSITIONS]),
    default=AUTO,
    help="auto: modulated, unless none does better on validation.",
)
@options.config
@options.feature_options
@options.training_options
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
    from milpe.reports.evaluation import evaluation_tables

    options.show_tables(evaluation_tables({"model": run.summary, "splits": run.metrics}))
    return click.echo(f"\nPosition: {run.settings.position}. Report: {run.folder / 'report.html'}")
