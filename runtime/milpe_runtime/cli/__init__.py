"""The commands that need no training stack. A command imports its work only when it runs, so that help is instant."""

import logging
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import click

from milpe_runtime import __version__
from milpe_runtime.cli import doctor, pacs
from milpe_runtime.errors import MilpeError, printable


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
            has_file = isinstance(error, OSError) and error.filename
            message = f"{error.filename}: {error.strerror}" if has_file else str(error)  # type: ignore[union-attr]
            raise _UnusableInput(printable(message)) from error


def program(description: str, commands: Sequence[click.Command] = ()) -> Callable[..., Any]:
    """`milpe`, with these commands and the runtime's own."""

    @click.group(
        cls=_Commands,
        help=f"{description}\n\nExit status: 0 all done, 1 some inputs failed, 2 wrong call or unusable input.",
        commands=[*commands, pacs.pacs, doctor.doctor],
        context_settings={"help_option_names": ["-h", "--help"], "show_default": True, "max_content_width": 110},
    )
    @click.version_option(__version__, prog_name="milpe")
    @click.option("-q", "--quiet", is_flag=True, help="Show no progress.")
    def milpe(quiet: bool) -> None:
        warnings.filterwarnings("ignore", module="pydicom|highdicom")  # they quote the header
        for package in ("milpe", "milpe_export", "milpe_runtime"):
            logger = logging.getLogger(package)
            logger.handlers, logger.propagate = [logging.StreamHandler()], False
            logger.setLevel(logging.WARNING if quiet else logging.INFO)

    return milpe


main = program("Run milpe bundles inside a PACS. This is the runtime alone; the toolkit also trains and exports.")
