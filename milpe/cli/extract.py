from typing import Any

import click

import milpe
from milpe.cli import options


@click.command()
@click.argument("data", type=click.Path())
@options.config
@options.feature_options
@options.ray
def extract(**arguments: Any) -> None:
    """Fill the feature cache ahead of training.

    \b
    milpe extract labels.csv --extractor resnet18
    """
    click.echo(f"The features of {milpe.extract(**arguments):,} images are cached.")
