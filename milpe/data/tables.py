"""The one reader of users' tables: CSV and xlsx, as people and spreadsheets save them."""

import csv
import gzip
import io
import re
import unicodedata
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, islice, takewhile
from pathlib import Path

from milpe_runtime.errors import MilpeError

MAX_ROWS = 2_000_000
MAX_BYTES = 2**30
_HEADER_WITHIN = 50  # rows
_SEPARATORS = ",;\t|"
_PROBLEMS_SHOWN = 20


@dataclass(frozen=True)
class Table:
    path: Path
    header: list[str]
    row_numbers: list[int]
    """As a spreadsheet shows them."""
    rows: list[Sequence[str]]
    features: Sequence[str] = ()
    """Where its files were made from a table of instances, the columns that they hold."""

    def column(self, *names: str) -> list[str] | None:
        """The cells under the first of `names` that the table has, whatever its case or spacing."""
        for name in names:
            matches = [index for index, title in enumerate(self.header) if _key(title) == _key(name)]
            if len(matches) > 1:
                raise MilpeError(f"{self.path}: has {len(matches)} columns named {name!r}; keep one")
            if matches:
                return [row[matches[0]].strip() if matches[0] < len(row) else "" for row in self.rows]
        return None

    @staticmethod
    def is_among(title: str, names: Iterable[str]) -> bool:
        return _key(title) in map(_key, names)

    def records(self, *names: str) -> Iterator[tuple[str, ...]]:
        """Each row's cells under `names`, which the table must have."""
        columns = [self.column(name) for name in names]
        if None in columns:
            raise MilpeError(f"{self.path}: has no {names[columns.index(None)]!r} column")
        return zip(*filter(None, columns), strict=True)


def read_table(path: Path, *key_columns: str, unnamed: Sequence[str] = ()) -> Table:
    """The header is the first row with one of `key_columns` in it. Titles above it and empty rows are passed over.

    With `unnamed`, a table of bare numbers is taken too, and those are the names of its first columns.
    """
    if not path.is_file():
        raise MilpeError(f"{path}: {'is a folder, not a table' if path.is_dir() else 'no such file'}")
    if path.stat().st_size > MAX_BYTES:
        raise MilpeError(f"{path}: is over the limit of {MAX_BYTES:,} bytes for a table")
    readings = _sheets if path.suffix.lower() in (".xlsx", ".xlsm") else _csv_readings
    try:
        for reading in readings(path):
            numbered = enumerate(reading, start=1)
            for _, row in islice(numbered, _HEADER_WITHIN):
                if set(map(_key, key_columns)) & set(map(_key, row)):
                    return _table(path, [title.strip() for title in row], numbered)
        for reading in readings(path) if unnamed else ():
            numbered = enumerate(reading, start=1)
            for number, row in islice(numbered, _HEADER_WITHIN):
                cells = list(takewhile(str.strip, row))
                if len(cells) > len(unnamed) and all(map(is_number, cells)):
                    header = [*unnamed, *(f"column {it}" for it in range(len(unnamed) + 1, len(cells) + 1))]
                    return _table(path, header, chain([(number, row)], numbered))
                if len(cells) > len(unnamed):  # a header with other names, or a row that is not numbers
                    break
    except csv.Error as error:
        raise MilpeError(f"{path}: not readable as CSV ({error}); look for an unclosed quotation mark") from None
    raise MilpeError(f"{path}: has no {key_columns[0]!r} column in its first {_HEADER_WITHIN} rows")


def is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"\s*[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?\s*", cell))


def refuse(path: Path, problems: Sequence[str]) -> None:
    """Report every problem at once, so that the user mends the table in one go."""
    if len(problems) == 1:
        raise MilpeError(f"{path}: {problems[0]}")
    if problems:
        rest = [f"and {len(problems) - _PROBLEMS_SHOWN} more"] if len(problems) > _PROBLEMS_SHOWN else []
        raise MilpeError("\n  ".join([f"{path}: has {len(problems)} problems", *problems[:_PROBLEMS_SHOWN], *rest]))


def fold(text: str) -> str:
    """One spelling for text that differs only in case, spacing or how its accents are encoded."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


@lru_cache(2**14)  # a wide table looks each title up many times
def _key(title: str) -> str:
    return re.sub(r"[\s_\-]", "", fold(title))


def _table(path: Path, header: list[str], numbered: Iterable[tuple[int, Sequence[str]]]) -> Table:
    table = Table(path, header, [], [])
    for number, row in numbered:
        if number > MAX_ROWS:
            raise MilpeError(f"{path}: is over the limit of {MAX_ROWS:,} rows")
        if "".join(row[len(header) :]).strip():
            raise MilpeError(
                f"{path}: row {number} has more cells than the header; quote text that holds the separator"
            )
        if "".join(row).strip() and row != header:  # joined exports repeat their header
            table.row_numbers.append(number)
            table.rows.append(row)
    if not table.rows:
        raise MilpeError(f"{path}: has no rows below its header")
    return table


def _csv_readings(path: Path) -> Iterator[Iterable[Sequence[str]]]:
    try:
        with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8-sig") as file:
            text = file.read(MAX_BYTES + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise MilpeError(f"{path}: not a gzip file, or a damaged one") from None
    except UnicodeDecodeError:
        raise MilpeError(f"{path}: is not UTF-8 text; save it as 'CSV UTF-8' or as .xlsx") from None
    if len(text) > MAX_BYTES:
        raise MilpeError(f"{path}: is over the limit of {MAX_BYTES:,} bytes for a table")
    for separator in _SEPARATORS:
        yield csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)


def _sheets(path: Path) -> Iterator[Iterable[Sequence[str]]]:
    import openpyxl

    try:
        workbook = openpyxl.load_workbook(io.BytesIO(path.read_bytes()), read_only=True, data_only=True)
    except Exception:  # zipfile's, the XML parser's or openpyxl's own
        raise MilpeError(f"{path}: not an xlsx workbook, or a damaged one") from None
    for sheet in workbook.worksheets:
        sheet.reset_dimensions()  # some writers record too small a size
        if sheet.sheet_state == "visible":
            yield (["" if cell is None else str(cell) for cell in row] for row in sheet.iter_rows(values_only=True))
