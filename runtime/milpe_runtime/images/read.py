"""One entry for every kind of image input."""

import os
import stat
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, Union, cast

import cv2
import numpy as np
from numpy.typing import NDArray

from milpe_runtime.arrays import Pixels
from milpe_runtime.errors import InputError, naming
from milpe_runtime.images import raster
from milpe_runtime.images.levels import BLANK, MAX_FILE_BYTES

if TYPE_CHECKING:
    from pydicom import Dataset

ImageSource: TypeAlias = Union[str, os.PathLike[str], bytes, NDArray[Any], "Dataset"]


def source_name(source: object) -> str:
    """A path as it was given, else the kind of input. Never its content, which may be patient data."""
    return os.fspath(source) if isinstance(source, str | os.PathLike) else f"<{type(source).__name__}>"


def read_image(source: ImageSource, channels: int = 1, intensity: str = "window") -> Pixels:
    """Decode to 8 bits: `(rows, columns)` for one channel, `(rows, columns, 3)` in RGB order for three."""
    with naming(source_name(source)):
        image: Any = _decode(source, stretch=intensity == "equalise")
        if channels == 1 and image.ndim == 3:
            image = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
        if image.min() == image.max():
            raise InputError(BLANK)
    if intensity == "equalise":
        image = cv2.merge([cv2.equalizeHist(plane) for plane in cv2.split(image)])
    if channels == 3 and image.ndim == 2:
        image = cv2.cvtColor(image, cv2.COLOR_GRAY2RGB)
    return cast(Pixels, image)


def _decode(source: ImageSource, stretch: bool) -> Pixels:
    if isinstance(source, np.ndarray):
        return raster.to_8_bits(source, stretch)
    if isinstance(source, str | os.PathLike):
        source = read_file(Path(source))
    if isinstance(source, bytes | bytearray | memoryview):
        source = bytes(source)
        if not source:
            raise InputError("the file is empty")
        if raster.recognises(source):
            return raster.to_8_bits(raster.decode(source), stretch)
    from milpe_runtime.images import dicom  # importing pydicom takes a fifth of a second

    return dicom.render(source, stretch)


def read_file(path: Path) -> bytes:
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise InputError("not a file")
    if status.st_size > MAX_FILE_BYTES:
        raise InputError(f"{status.st_size:,} bytes is over the limit of {MAX_FILE_BYTES:,}")
    return path.read_bytes()
