from typing import Any

import click

import milpe
from milpe.cli import options
from milpe.cli.info import show_bundle


@click.command()
@click.argument("run", type=click.Path())
@click.option("-o", "--output", type=click.Path(), required=True, help="The bundle folder to write.")
@options.engine
@options.precision
@click.option("--data", type=click.Path(), help="Where the manifest lies now, if it has moved since training.")
@click.option("--check-bags", default=128, help="How many validation bags to verify on, at most.")
@options.overwrite
@options.as_json
def export(as_json: bool, **arguments: Any) -> None:
    """Turn a run into a verified bundle.

    `auto` takes the fastest engine and precision that keep the model's answers.

    \b
    milpe export run -o bundle
    """
    show_bundle(milpe.export(**arguments), as_json)
