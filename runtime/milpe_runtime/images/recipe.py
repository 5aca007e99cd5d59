"""How an image becomes a bag of patches."""

from dataclasses import dataclass

import cv2
import numpy as np

from milpe_runtime.arrays import Pixels
from milpe_runtime.errors import MilpeError, require_choice
from milpe_runtime.images.levels import MAX_PIXELS
from milpe_runtime.images.read import ImageSource, read_image
from milpe_runtime.names import INTENSITIES


@dataclass(frozen=True)
class Recipe:
    """Saved with a model: the intensity mapping, the grid, and each patch's side and colour channels."""

    rows: int = 6
    columns: int = 4
    patch: int = 512
    channels: int = 1
    intensity: str = "window"

    def __post_init__(self) -> None:
        require_choice("intensity", self.intensity, INTENSITIES)
        layout = f"a grid of {self.rows}x{self.columns} patches of {self.patch}"
        if min(self.rows, self.columns, self.patch) < 1:
            raise MilpeError(f"{layout} is empty; each number must be at least 1")
        if self.instances * self.patch**2 > MAX_PIXELS:
            raise MilpeError(f"{layout} is over the limit of {MAX_PIXELS:,} pixels")
        if self.channels not in (1, 3):
            raise MilpeError(f"channels must be 1 (grey) or 3 (RGB), not {self.channels}")

    @property
    def instances(self) -> int:
        return self.rows * self.columns

    @property
    def patch_shape(self) -> tuple[int, int, int]:
        return self.channels, self.patch, self.patch

    def read(self, source: ImageSource) -> Pixels:
        """The whole image at its own size, in 8 bits, with this recipe's channels."""
        return read_image(source, self.channels, self.intensity)

    def cut(self, image: Pixels) -> Pixels:
        """Resize to the grid and cut it row by row into `(instances, channels, patch, patch)`."""
        height, width = self.rows * self.patch, self.columns * self.patch
        # Bilinear sampling skips pixels once it shrinks by more than two; averaging does not.
        skips_pixels = image.shape[0] > 2 * height or image.shape[1] > 2 * width
        resized = cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA if skips_pixels else cv2.INTER_LINEAR)
        grid = resized.reshape(self.rows, self.patch, self.columns, self.patch, self.channels)
        return np.ascontiguousarray(grid.transpose(0, 2, 4, 1, 3), np.uint8).reshape(-1, *self.patch_shape)

    def patches(self, source: ImageSource) -> Pixels:
        return self.cut(self.read(source))
