"""The errors that a user can act on. Anything else that is raised is a bug."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager


class MilpeError(Exception):
    """A wrong call or unusable input. The message names the cause."""


class InputError(MilpeError):
    """One image or feature file cannot be scored."""


class BundleError(MilpeError):
    """A bundle is missing, damaged or of a newer format."""


class EngineError(MilpeError):
    """An engine cannot run as asked on this host."""


def require_choice(what: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise MilpeError(f"unknown {what} {value!r}; choose from {', '.join(choices)}")


def require_device(device: str) -> None:
    if not re.fullmatch(r"auto|cpu|cuda(:\d{1,2})?", device):
        raise MilpeError(f"unknown device {device!r}; choose from auto, cpu, cuda, cuda:N")


@contextmanager
def naming(source: object) -> Iterator[None]:
    """Put the input's name in front of whatever goes wrong while it is read."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
    except OSError as error:
        raise InputError(f"{source}: {error.strerror or 'cannot be read'}") from None


def first_line(error: BaseException) -> str:
    """The gist of a library's error, which may run to pages."""
    return re.sub(r"\x1b\[\d+m", "", str(error)).strip().partition("\n")[0] or type(error).__name__


def printable(text: str) -> str:
    """Spell out control characters, which a terminal would obey."""
    return "".join(letter if letter.isprintable() or letter == "\n" else ascii(letter)[1:-1] for letter in text)
