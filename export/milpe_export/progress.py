"""Progress bars, on stderr."""

import logging
import sys
from collections.abc import Iterable
from typing import TypeVar

from tqdm import tqdm

Item = TypeVar("Item")


def progress(items: Iterable[Item] | None, what: str, total: int | None = None, unit: str = "image") -> "tqdm[Item]":
    """A bar with the time left. It appears once the work has taken a while, and rarely redraws into a log file."""
    interval = 0.2 if sys.stderr.isatty() else 10
    quiet = logging.root.manager.disable >= logging.INFO
    return tqdm(items, what, total, unit=unit, delay=0.5, mininterval=interval, smoothing=0.05, disable=quiet)  # type: ignore[arg-type]
