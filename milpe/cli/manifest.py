from typing import Any

import click

import milpe
from milpe.cli import options


@click.command()
@click.argument("kind", type=click.Choice(["mimic-cxr-jpg", "chexpert", "nih"]))
@click.argument("folder", type=click.Path())
@click.option("-o", "--output", type=click.Path(), required=True, help="The manifest to write.")
@options.overwrite
def manifest(**arguments: Any) -> None:
    """Turn a public set's label tables into a manifest.

    \b
    milpe manifest nih ChestX-ray14/ -o labels.csv
    """
    click.echo(f"{arguments['output']} lists {milpe.make_manifest(**arguments):,} images.")
