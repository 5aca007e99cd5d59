"""The command line. A command imports its work only when it runs, so that help is instant."""

import logging
from typing import Any

import click

from milpe import __version__
from milpe.cli import (
    bench,
    compare,
    demo,
    doctor,
    evaluate,
    export,
    extract,
    info,
    manifest,
    predict,
    pretrain,
    reproduce,
    train,
)
from milpe_runtime.errors import MilpeError


class _UnusableInput(click.ClickException):
    exit_code = 2


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            ctx.exit(130)
        except BrokenPipeError:
            raise  # click ends quietly, as `| head` expects
        except (MilpeError, OSError) as error:
            from milpe.reports.table import printable

            has_file = isinstance(error, OSError) and error.filename
            message = f"{error.filename}: {error.strerror}" if has_file else str(error)  # type: ignore[union-attr]
            raise _UnusableInput(printable(message)) from error


@click.group(
    cls=_Commands,
    commands=[
        demo.demo,
        train.train,
        extract.extract,
        evaluate.evaluate,
        pretrain.pretrain,
        manifest.manifest,
        compare.compare,
        reproduce.reproduce,
        export.export,
        predict.predict,
        bench.bench,
        info.info,
        doctor.doctor,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True, "max_content_width": 110},
)
@click.version_option(__version__, prog_name="milpe")
@click.option("-q", "--quiet", is_flag=True, help="Show no progress.")
def main(quiet: bool) -> None:
    """Classify large images by multiple instance learning.

    \b
    milpe train labels.csv --label cardiomegaly -o run
    milpe export run -o bundle
    milpe predict bundle images/ -o results.csv --heatmaps maps/

    Exit status: 0 all done, 1 some inputs failed, 2 wrong call or unusable input.
    """
    for package in ("milpe", "milpe_export", "milpe_runtime"):
        logger = logging.getLogger(package)
        logger.handlers, logger.propagate = [logging.StreamHandler()], False
        logger.setLevel(logging.WARNING if quiet else logging.INFO)
