"""DICOM's greyscale pipeline (PS3.3 C.11): padding, Modality LUT, VOI LUT or window, inversion.

The formulas are written out because pydicom's wrap the index of long 8-bit LUTs, cancel a negative slope and
leave padding in. They are applied to a table of the possible values, not to each pixel.
"""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from pydicom.dataset import Dataset

from milpe_runtime.arrays import Pixels
from milpe_runtime.errors import InputError
from milpe_runtime.images.levels import BLANK, nominal_range

Values: TypeAlias = NDArray[np.float64]


def to_display(stored: NDArray[Any], dataset: Dataset, stretch: bool) -> Pixels:
    index = stored.view(f"u{stored.itemsize}")
    values = np.arange(256**stored.itemsize, dtype=index.dtype).view(stored.dtype).astype(np.float64)
    padding = _is_padding(values, dataset, signed=stored.dtype.kind == "i")
    shown = stored[~padding[index]] if padding.any() else stored
    if not shown.size or shown.min() == shown.max():
        raise InputError(BLANK)
    brightness = _brightness(values, (values >= shown.min()) & (values <= shown.max()), dataset, stretch)
    if dataset.PhotometricInterpretation == "MONOCHROME1":
        brightness = 1 - brightness
    table: Pixels = np.rint(255 * np.where(padding, 0, brightness.clip(0, 1))).astype(np.uint8)
    return table.take(index)


def _brightness(values: Values, in_use: NDArray[np.bool_], dataset: Dataset, stretch: bool) -> Values:
    """Each stored value on a scale from 0 to 1, before any inversion."""
    slope, intercept = _number(dataset, "RescaleSlope") or 1, _number(dataset, "RescaleIntercept") or 0
    if dataset.get("ModalityLUTSequence"):
        values, slope, intercept = _look_up(values, dataset.ModalityLUTSequence[0], dataset)[0], 1, 0
    if not stretch:
        rescaled = values * slope + intercept
        if dataset.get("VOILUTSequence"):
            output, bits = _look_up(rescaled, dataset.VOILUTSequence[0], dataset)
            return output / float(2**bits - 1)
        centre, width = _number(dataset, "WindowCenter"), _number(dataset, "WindowWidth")
        if centre is not None and width is not None and width > 0:
            return _window(rescaled, centre, width, dataset.get("VOILUTFunction"))
    low, high = float(values[in_use].min()), float(values[in_use].max())
    black, white = (low, high) if stretch else nominal_range(low, high, dataset.get("BitsStored") or 0)
    brightness = (values - black) / ((white - black) or 1)
    return brightness if slope > 0 else 1 - brightness


def _window(values: Values, centre: float, width: float, function: str | None) -> Values:
    if function == "SIGMOID":
        return 0.5 + 0.5 * np.tanh(2 * (values - centre) / width)
    if function == "LINEAR_EXACT":
        return (values - centre) / width + 0.5
    return (values - (centre - 0.5)) / max(width - 1, 1e-6) + 0.5


def _look_up(values: Values, lut: Dataset, dataset: Dataset) -> tuple[Values, int]:
    """Apply a LUT item; also give the bit depth of its output."""
    count, first, bits = lut.LUTDescriptor
    count = count % 2**16 or 2**16
    data = lut.LUTData
    if isinstance(data, bytes):
        word = ">u2" if dataset.original_encoding[1] is False else "<u2"
        data = np.frombuffer(data, word if len(data) >= 2 * count else "u1")
    table = np.asarray(data, np.float64)[:count]
    return table[(np.rint(values) - first).clip(0, len(table) - 1).astype(int)], bits


def _is_padding(values: Values, dataset: Dataset, signed: bool) -> NDArray[np.bool_]:
    ends = [_number(dataset, keyword) for keyword in ("PixelPaddingValue", "PixelPaddingRangeLimit")]
    # Writers often give a negative padding value as its unsigned twin.
    given = [end - 2**16 if signed and end >= 2**15 else end for end in ends if end is not None]
    return (values >= min(given, default=np.inf)) & (values <= max(given, default=-np.inf))


def _number(dataset: Dataset, keyword: str) -> float | None:
    """A numeric tag's first value, or None where it is absent or empty."""
    if keyword not in dataset or dataset[keyword].is_empty:
        return None
    element = dataset[keyword]
    number = float(element.value[0] if element.VM > 1 else element.value)
    if not np.isfinite(number):
        raise InputError(f"{keyword} is not a finite number")
    return number
