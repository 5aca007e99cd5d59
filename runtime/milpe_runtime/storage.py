"""Files and folders that are written whole or not at all."""

import hashlib
import json
import os
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeAlias

from milpe_runtime.errors import MilpeError

PathLike: TypeAlias = str | os.PathLike[str]


def cache_folder(kind: str) -> Path:
    """Where things that can be rebuilt are kept. Only its owner may enter: features derive from patients' images."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "milpe"
    folder = Path(os.environ.get("MILPE_CACHE") or default) / kind
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def json_digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def write_json(path: Path, value: Any) -> None:
    with new_file(path) as draft:
        draft.write_text(json.dumps(value, indent=2, allow_nan=False) + "\n", encoding="utf-8")


@contextmanager
def new_file(path: Path) -> Iterator[Path]:
    """Yield a draft that takes the place of `path` only if the block succeeds."""
    if path.is_dir():
        raise MilpeError(f"{path}: is a folder; name a file to write")
    if path.exists() and not path.is_file():  # a pipe or a device such as /dev/stdout must never be replaced
        yield path
        return
    draft = _draft_beside(path)
    try:
        yield draft
        draft.replace(path)
    except OSError as error:
        raise _naming(error, path) from error
    finally:
        draft.unlink(missing_ok=True)


def require_free(folder: Path, marker: str, overwrite: bool) -> None:
    """Refuse a destination in use. Even on request, only a folder that holds `marker`, so one of ours, is replaced."""
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return
    if not (folder / marker).is_file():
        raise MilpeError(f"{folder}: exists and has no {marker}, so it will not be replaced; choose another name")
    if not overwrite:
        raise MilpeError(f"{folder}: already exists; choose another name or pass --overwrite")


@contextmanager
def new_folder(folder: Path, marker: str, overwrite: bool = False) -> Iterator[Path]:
    """Yield an empty draft folder that takes the place of `folder` only if the block succeeds."""
    require_free(folder, marker, overwrite)
    target = folder.resolve()
    draft = _draft_beside(target)
    previous = target.with_name(f"{target.name}.replaced-{uuid.uuid4().hex[:6]}")  # in sight, should a kill leave it
    _sweep_drafts(target.parent)
    draft.mkdir()
    try:
        yield draft
        require_free(folder, marker, overwrite)
        if target.exists():
            target.rename(previous)
        draft.rename(target)
        shutil.rmtree(previous, ignore_errors=True)
    except OSError as error:
        raise _naming(error, folder) from error
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _naming(error: OSError, destination: Path) -> OSError:
    """A full disk's error names no file."""
    return OSError(error.errno, error.strerror or str(error), error.filename or str(destination))


def _draft_beside(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".draft-{uuid.uuid4().hex[:12]}{path.suffix}")


def _sweep_drafts(parent: Path) -> None:
    """A killed process leaves its draft behind. One untouched for a day is no longer anyone's."""
    for draft in parent.glob(".draft-" + "[0-9a-f]" * 12 + "*"):
        with suppress(OSError):
            if time.time() - draft.stat().st_mtime > 24 * 3600:
                shutil.rmtree(draft) if draft.is_dir() else draft.unlink()
