"""Progress bars with the time left, on stderr."""

import logging
import sys
from collections.abc import Iterable
from typing import Any, TypeVar

from tqdm import tqdm

Item = TypeVar("Item")


def progress(items: Iterable[Item], what: str, total: int | None = None, unit: str = "image") -> Iterable[Item]:
    return tqdm(items, what, total, unit=unit, **_style())


def progress_bar(what: str, total: int | None = None, unit: str = "image") -> "tqdm[Any]":
    """A bar to advance by hand."""
    return tqdm(desc=what, total=total, unit=unit, **_style())


def _style() -> dict[str, Any]:
    """A bar appears once the work has taken a while, and rarely redraws into a log file."""
    quiet = logging.getLogger(__package__).level > logging.INFO
    return {"delay": 0.5, "mininterval": 0.2 if sys.stderr.isatty() else 10, "smoothing": 0.05, "disable": quiet}
