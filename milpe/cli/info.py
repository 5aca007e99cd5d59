from typing import TYPE_CHECKING

import click

from milpe.cli import options

if TYPE_CHECKING:
    from milpe_runtime import Bundle


@click.command()
@click.argument("folder", metavar="RUN_OR_BUNDLE", type=click.Path())
@options.as_json
def info(folder: str, as_json: bool) -> None:
    """Check a run or a bundle, and say what it holds."""
    from milpe.reports.stored import run_tables
    from milpe.stored import open_stored
    from milpe_runtime import Bundle

    stored = open_stored(folder)
    if isinstance(stored, Bundle):
        show_bundle(stored, as_json)
    elif as_json:
        options.show_json(stored.describe() | {"splits": stored.metrics})
    else:
        options.show_tables(run_tables(stored))


def show_bundle(bundle: "Bundle", as_json: bool) -> None:
    from milpe.reports.stored import bundle_tables

    if as_json:
        options.show_json({"id": bundle.id, **bundle.describe()})
    else:
        options.show_tables(bundle_tables(bundle))
