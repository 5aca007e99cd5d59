"""Inputs that look enough like real ones to exercise a model, and hold nothing of any patient."""

import cv2
import numpy as np

from milpe_runtime.arrays import Floats, Pixels
from milpe_runtime.images.recipe import Recipe


def synthetic_image(rows: int, columns: int, channels: int = 1, seed: int = 0) -> Pixels:
    """Clouds: like a radiograph, strong at coarse scales and faint at fine ones."""
    random = np.random.default_rng(seed)
    image = np.zeros((rows, columns, channels), np.float32)
    for cells in (3, 9, 27, 81, 243):
        noise = random.standard_normal((cells, cells, channels), np.float32) / cells
        image += cv2.resize(noise, (columns, rows), interpolation=cv2.INTER_CUBIC).reshape(image.shape)
    return (128 + 150 * image).clip(0, 255).astype(np.uint8)


def synthetic_patches(recipe: Recipe, count: int) -> Pixels:
    images = [synthetic_image(recipe.patch, recipe.patch, recipe.channels, seed) for seed in range(count)]
    return np.ascontiguousarray(np.stack(images).transpose(0, 3, 1, 2))


def synthetic_bag(instances: int, width: int, seed: int = 0) -> Floats:
    return np.random.default_rng(seed).standard_normal((instances, width), np.float32)
