"""Reads every file of a table before any long work, so that the bad ones are reported together."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, TypeVar

from milpe_export.progress import progress
from milpe_runtime.concurrency import map_ahead, usable_cores
from milpe_runtime.errors import InputError

File = TypeVar("File")
Result = TypeVar("Result")


def read_each(
    read: Callable[[File], Result],
    files: Sequence[File],
    row_numbers: Sequence[int],
    problems: list[str],
    mapper: Callable[..., Iterable[Any]] | None = None,
) -> Iterator[tuple[int, Result]]:
    """Each sound file's index and result. Any other adds to `problems`. `mapper` stands in for `map`."""
    results = (mapper or partial(map_ahead, workers=usable_cores()))(partial(_attempt, read), files)
    for row, (result, problem) in enumerate(progress(results, "checking", len(files), "file")):
        if problem:
            problems.append(f"row {row_numbers[row]}: {problem}")
        else:
            yield row, result


def problems_in(read: Callable[[File], object], files: Sequence[File], row_numbers: Sequence[int]) -> list[str]:
    problems: list[str] = []
    for _ in read_each(read, files, row_numbers, problems):
        pass
    return problems


def _attempt(read: Callable[[File], Result], file: File) -> tuple[Result | None, str | None]:
    try:
        return read(file), None
    except InputError as error:
        return None, str(error)
