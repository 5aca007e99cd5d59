from typing import Any

import click

import milpe
from milpe.cli import options
from milpe.settings import Settings


@click.command()
@click.argument("data", type=click.Path())
@click.option("-o", "--output", type=click.Path(), default="extractor.safetensors", help="The weights file to write.")
@options.labels
@options.feature_options
@click.option("--seed", default=Settings.seed)
@click.option("--epochs", default=3)
@click.option("--batch-size", default=8, help="Patches to a step, for each process.")
@click.option("--learning-rate", default=1e-4)
@options.overwrite
def pretrain(**arguments: Any) -> None:
    """Train the extractor on patches that carry their image's label.

    It uses the training split alone. Run it again to carry on after an interruption.

    \b
    milpe pretrain labels.csv --label cardiomegaly -o extractor.safetensors
    milpe train labels.csv --label cardiomegaly --weights extractor.safetensors -o run
    """
    click.echo(milpe.pretrain(**arguments))
