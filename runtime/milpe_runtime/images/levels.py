"""Size limits and grey-level rules that hold for every file format."""

from milpe_runtime.errors import InputError

MAX_PIXELS = 2**27  # about 11,500 x 11,500; a mammogram has 30 million
MAX_FILE_BYTES = 2**30
BLANK = "the image is blank: every pixel has the same value"


def require_size(rows: int, columns: int) -> None:
    if rows * columns > MAX_PIXELS:
        raise InputError(f"{rows} x {columns} pixels is over the limit of {MAX_PIXELS:,}")
    if min(rows, columns) < 1:
        raise InputError("the image has no pixels")


def nominal_range(low: float, high: float, bits_stored: int = 0) -> tuple[float, float]:
    """Black and white for values that come with no window: the smallest usual bit depth that holds them.

    So 12-bit data in a 16-bit file is not shown as near black, and equals its 8-bit twin. A header's
    `bits_stored` counts as a usual depth.
    """
    for bits in sorted({8, 10, 12, 14, 16, bits_stored or 8}):
        black = -(2 ** (bits - 1)) if low < 0 else 0
        if black <= low and high < black + 2**bits:
            return black, black + 2**bits - 1
    return low, high
