import shlex
from pathlib import Path
from typing import Any

import click

from milpe_runtime.cli import output
from milpe_runtime.errors import InputError, MilpeError, naming, printable

_folder = click.argument("folder", type=click.Path(), default="pacs")


@click.group()
def pacs() -> None:
    """Run a bundle inside Orthanc."""


@pacs.command()
@click.argument("bundle", type=click.Path())
@click.option("-o", "--output", "folder", type=click.Path(), default="pacs", help="The folder to write.")
@click.option(
    "--sender",
    "senders",
    multiple=True,
    default=["STORESCU@127.0.0.1"],
    metavar="AET@HOST",
    help="Who may store images; repeat for more.",
)
@click.option("--forward-to", metavar="AET@HOST:PORT", help="A PACS to send the results on to.")
@click.option("--archive", is_flag=True, help="Also score the images that Orthanc already holds.")
@click.option("--dicom-port", type=click.IntRange(1, 65535), default=4242)
@click.option("--http-port", type=click.IntRange(1, 65535), default=8042)
def init(**arguments: Any) -> None:
    """Write the plugin and a safe configuration for Orthanc.

    \b
    milpe pacs init bundle --sender CR1@10.0.0.7 --forward-to MAINPACS@10.0.0.2:104
    """
    from milpe_runtime.pacs.orthanc import config

    file = config.init(**arguments)
    click.echo(
        f"Start it with: Orthanc {shlex.quote(str(file))}\nThe password of its web user, admin, is in that file."
    )


@pacs.command("dry-run")
@click.argument("inputs", metavar="INPUT...", type=click.Path(), nargs=-1, required=True)
@click.option(
    "--config", type=click.Path(), help="The folder or file that holds the rules.  [default: the usual rules]"
)
@output.as_json
def dry_run(inputs: tuple[str, ...], config: str | None, as_json: bool) -> None:
    """Say which DICOM files would be scored, and why the others would not.

    \b
    milpe pacs dry-run samples/ --config pacs
    """
    from milpe_runtime.images import dicom, read
    from milpe_runtime.inputs import find_inputs
    from milpe_runtime.pacs import Rules
    from milpe_runtime.pacs.orthanc.config import Config

    rules, rows = Config.read(config).rules if config else Rules(), []
    for path in find_inputs(inputs):
        try:
            with naming("unreadable"):
                reason, explanation = decision = rules.decide(dicom.parse(read.read_file(path)))
            action = "score" if decision.is_eligible else "skip"
        except InputError as error:
            action, (reason, explanation) = "fail", str(error).split(": ", 1)
        rows.append({"path": str(path), "action": action, "reason": reason, "explanation": explanation})
        if not as_json:
            click.echo(printable(f"{action:5}  {path}: {explanation} [{reason}]"))
    if as_json:
        output.show_json(rows)
    if any(row["action"] == "fail" for row in rows):
        raise click.ClickException("some files could not be read")


@pacs.command()
@_folder
@output.as_json
def status(folder: str, as_json: bool) -> None:
    """Count the outcomes, and list the images that failed by Orthanc's IDs."""
    from milpe_runtime.pacs.orthanc.ledger import STATUSES

    ledger = _ledger(folder)
    counts = {name: ledger.count(name) for name in STATUSES} | {"to_forward": ledger.count_to_forward()}
    if as_json:
        return output.show_json(counts | {"failures": ledger.failures()})
    lines = [f"{name.replace('_', ' ')}: {count:,}" for name, count in counts.items()]
    return click.echo("\n".join(lines + [f"  {image}  {reason}" for image, reason in ledger.failures().items()]))


@pacs.command()
@_folder
@click.option("--outcome", type=click.Choice(["failed", "skipped", "scored"]), default="failed", help="Which images.")
def retry(folder: str, outcome: str) -> None:
    """Queue images again: after a fault is mended, or the rules or the model have changed."""
    click.echo(f"{_ledger(folder).requeue(outcome):,} images are queued again.")


def _ledger(folder: str) -> Any:
    from milpe_runtime.pacs.orthanc.config import Config
    from milpe_runtime.pacs.orthanc.ledger import Ledger

    if not (state := Path(Config.read(folder).state)).is_dir():
        raise MilpeError(f"{state}: is not there yet; start Orthanc first")
    return Ledger(state)
