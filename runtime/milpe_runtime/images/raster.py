"""PNG, JPEG and plain arrays."""

import io
from typing import Any, cast

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile

from milpe_runtime.arrays import Pixels
from milpe_runtime.errors import InputError
from milpe_runtime.images.levels import nominal_range, require_size

_PNG, _JPEG = b"\x89PNG", b"\xff\xd8\xff"


def recognises(data: bytes) -> bool:
    # A DICOM preamble may hold anything, another format's signature included.
    return data.startswith((_PNG, _JPEG)) and data[128:132] != b"DICM"


def decode(data: bytes) -> NDArray[Any]:
    """Grey or RGB at the file's own depth, turned as its EXIF says, without alpha."""
    header = PngImageFile if data.startswith(_PNG) else JpegImageFile
    damaged = InputError(f"the {header.format} data is damaged or cut short")
    try:
        # Pillow reads the size without decoding; OpenCV decodes faster and keeps 16-bit colour.
        columns, rows = header(io.BytesIO(data)).size
    except (OSError, SyntaxError, ValueError):
        raise damaged from None
    require_size(rows, columns)
    image = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR)
    if image is None:
        raise damaged
    return cv2.cvtColor(image, cv2.COLOR_BGR2RGB) if image.ndim == 3 else image


def to_8_bits(image: NDArray[Any], stretch: bool) -> Pixels:
    """Map the nominal range, or with `stretch` the image's own, to 0..255."""
    if not (image.ndim == 2 or (image.ndim == 3 and image.shape[2] in (1, 3, 4))):
        raise InputError(f"an image is (rows, columns) or (rows, columns, 1, 3 or 4), not {image.shape}")
    if image.dtype.kind not in "uif":
        raise InputError(f"pixels must be numbers, not {image.dtype}")
    require_size(*image.shape[:2])
    if image.ndim == 3:
        image = image[..., 0] if image.shape[2] == 1 else image[..., :3]
    if image.dtype == np.uint8 and not stretch:
        return np.ascontiguousarray(image)
    low, high = float(image.min()), float(image.max())
    if not np.isfinite([low, high]).all():
        raise InputError("the image holds NaN or infinite values")
    if stretch and low < high:
        black, white = low, high
    elif image.dtype.kind == "f" and low >= 0 and high <= 1:
        black, white = 0, 1
    else:
        black, white = nominal_range(low, high)
    if image.dtype not in (np.uint8, np.uint16, np.int16):
        image = image.astype(np.float32)
    scale = 255 / ((white - black) or 1)
    return cast(Pixels, cv2.convertScaleAbs(image, alpha=scale, beta=-black * scale))
