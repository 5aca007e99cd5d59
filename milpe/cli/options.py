"""Options that several commands share, and the printing of results."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar

import click

from milpe.settings import FEATURE_PRECISIONS, Settings
from milpe_runtime.cli import output
from milpe_runtime.errors import MilpeError
from milpe_runtime.names import AUTO, ENGINES, INTENSITIES, PRECISIONS

Command = TypeVar("Command", bound=Callable[..., Any])

as_json, show_json = output.as_json, output.show_json
overwrite = click.option("--overwrite", is_flag=True, help="Replace an earlier result of this name.")
engine = click.option("--engine", type=click.Choice([AUTO, *ENGINES]), default=AUTO)
precision = click.option("--precision", type=click.Choice([AUTO, *PRECISIONS]), default=AUTO)
device = click.option("--device", default=AUTO, metavar="[auto|cpu|cuda|cuda:N]")
threads = click.option("--threads", type=int, help="Cores to use.  [default: all]")
index = click.option("--index", type=click.Path(), help="For a .mat file, its split.  [default: index/index1.mat]")
ray = click.option("--ray", metavar="ADDRESS", help="Spread the work over this Ray cluster.")
workers = click.option("--workers", type=int, help="Models to train at once.  [default: one for each core]")
labels = click.option(
    "--label", "labels", multiple=True, default=Settings.labels, help="A label column; repeat for more."
)
findings = click.option(
    "--findings", type=click.Path(), help="A table of boxes or positive instances, for G_D and attention hits."
)


def _parse_grid(ctx: click.Context, option: click.Parameter, text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"\s*(\d+)\s*[xX×]\s*(\d+)\s*", text)):  # noqa: RUF001
        raise click.BadParameter(f"{text!r} is not rows x columns, such as 6x4")
    return int(match[1]), int(match[2])


def _load_config(ctx: click.Context, option: click.Parameter, path: Path | None) -> None:
    """Saved settings become the defaults, so that what is typed still wins."""
    if not path:
        return
    file = path / "run.json" if path.is_dir() else path
    try:
        content = json.loads(file.read_text(encoding="utf-8-sig"))
        given = content.get("settings", content)
        saved = {
            name: value for name, value in asdict(Settings(**given)).items() if name in given and value is not None
        }
    except (OSError, ValueError, TypeError, AttributeError, MilpeError) as error:
        raise click.BadParameter(
            f"{file}: does not hold a run's settings ({str(error).rpartition('() ')[2]})"
        ) from None
    if "grid" in saved:
        saved["grid"] = "{}x{}".format(*saved["grid"])
    saved["model_options"] = [f"{name}={json.dumps(value)}" for name, value in saved.get("model_options", {}).items()]
    ctx.default_map = saved


config = click.option(
    "--config",
    type=click.Path(exists=True, path_type=Path),
    callback=_load_config,
    is_eager=True,
    expose_value=False,
    help="Take settings from a run, its run.json, or a JSON file of some of them.",
)


def feature_options(command: Command) -> Command:
    """The options that shape an image's features."""
    options = [
        click.option("--extractor", default=Settings.extractor, help="A timm model, or mnist or flat-28 (trained)."),
        click.option("--weights", default=Settings.weights, help="pretrained, random, or a file of local weights."),
        click.option("--grid", default="{}x{}".format(*Settings.grid), callback=_parse_grid, help="Rows x columns."),
        click.option("--patch", type=int, help="A patch's side in pixels.  [default: 512; 28 for mnist]"),
        click.option("--channels", type=int, help="1 for grey, 3 for RGB.  [default: as the images are]"),
        click.option("--intensity", type=click.Choice(INTENSITIES), default=Settings.intensity),
        click.option("--precision", type=click.Choice(FEATURE_PRECISIONS), default=AUTO, help="Of the extraction."),
        device,
    ]
    return _with(options, command)


def training_options(command: Command) -> Command:
    options = [
        click.option("--seed", default=Settings.seed),
        click.option("--epochs", type=int, help="At most this many.  [default: 200; 30 for partial labels]"),
        click.option("--patience", type=int, help="Epochs without a gain before stopping.  [default: 5 to 20]"),
        click.option("--batch-size", type=int, help="Bags to a step.  [default: by the size of the data]"),
        click.option("--learning-rate", type=float, help="[default: by the model]"),
        click.option("--position-learning-rate", type=float, help="[default: by the encoding]"),
        click.option("--feature-spread", type=float, help="Scale features to this deviation.  [default: by the model]"),
        click.option("--anneal/--no-anneal", default=None, help="Lower the rate to 0.  [default: for partial labels]"),
        click.option("--blank-start/--no-blank-start", default=None, help="Zero the classifier.  [default: if narrow]"),
        click.option("--weight-decay", default=Settings.weight_decay),
        click.option("--trunk", type=int, help="Linear layers before the aggregator.  [default: by the features]"),
        click.option(
            "--augment/--no-augment", default=Settings.augment, help="Warp the patches of a trained extractor."
        ),
    ]
    return _with(options, command)


def _with(options: Sequence[Callable[[Command], Command]], command: Command) -> Command:
    for option in reversed(options):
        command = option(command)
    return command


def show_tables(tables: Mapping[str, object]) -> None:
    click.echo("\n\n".join(f"{title}\n{table}" for title, table in tables.items()))
