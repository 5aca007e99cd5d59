"""Turns the files and folders that a user names into a list of inputs."""

import logging
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from milpe_runtime.errors import MilpeError
from milpe_runtime.feature_files import is_feature_file
from milpe_runtime.storage import PathLike

logger = logging.getLogger(__name__)

HEATMAP_SUFFIX = ".heatmap.png"
# Unsupported image formats are listed too: each then gets an error, where skipping it would go unnoticed.
_IMAGE_SUFFIXES = {".png", ".jpg", ".jpeg", ".dcm", ".dicom", ".ima", ".tif", ".tiff", ".bmp", ".webp", ".jp2", ""}


def find_inputs(inputs: Iterable[PathLike], features: bool = False) -> list[Path]:
    """Files as named, and the images (or feature files) below each folder, in sorted order."""
    found: list[Path] = []
    for given in map(Path, inputs):
        if not given.is_dir():
            found.append(given)
            continue
        files = list(_walk(given))
        wanted = list(filter(is_feature_file if features else _looks_like_image, files))
        kind = "feature files" if features else "images"
        if not wanted:
            raise MilpeError(f"{given}: holds no {kind}")
        if len(wanted) < len(files):
            logger.info("%s: passed over %d file(s) that are not %s", given, len(files) - len(wanted), kind)
        found += wanted
    return found


def _walk(top: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise MilpeError(f"{error.filename}: {error.strerror}")

    visited: set[Path] = set()
    for name, folders, files in os.walk(top, onerror=refuse, followlinks=True):
        folder = Path(name)
        if (real := folder.resolve()) in visited:  # a link back into the tree
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(child for child in folders if not child.startswith("."))
        yield from (folder / file for file in sorted(files) if not file.startswith("."))


def _looks_like_image(path: Path) -> bool:
    if path.name == "DICOMDIR" or path.name.endswith(HEATMAP_SUFFIX):
        return False
    # DICOM files are often named by their UID, which ends in digits.
    if path.suffix.lower() in _IMAGE_SUFFIXES or path.suffix[1:].isdigit():
        return True
    if not (path.is_file() and os.access(path, os.R_OK)):
        return False
    with path.open("rb") as file:
        return file.read(132)[128:] == b"DICM"
