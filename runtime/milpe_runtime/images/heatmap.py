"""Draws attention over the image it belongs to."""

from collections.abc import Mapping, Sequence
from typing import Any

import cv2
import numpy as np

from milpe_runtime.arrays import Floats, Pixels

_LONG_SIDE = 768
_MIN_WIDTH = 420
_LINE = 24
_MOST_LABELS = 5
_OPACITY = 0.55


def draw_heatmap(image: Pixels, attention: Floats, probabilities: Mapping[str, float]) -> Pixels:
    """An RGB picture: patches tinted by their share of the attention, then a colour scale and the top scores."""
    scale = _LONG_SIDE / max(image.shape[:2])
    size = max(round(image.shape[1] * scale), 1), max(round(image.shape[0] * scale), 1)
    picture: Any = cv2.resize(image, size, interpolation=cv2.INTER_AREA if scale < 0.5 else cv2.INTER_LINEAR)
    if picture.ndim == 2:
        picture = cv2.cvtColor(picture, cv2.COLOR_GRAY2RGB)
    # Patches stay flat: smoothing would suggest a finer localisation than the model has.
    heat = attention / attention.max()
    tint = cv2.resize(_colours(heat), size, interpolation=cv2.INTER_NEAREST)
    weight = cv2.resize(_OPACITY * heat, size, interpolation=cv2.INTER_NEAREST)
    picture = cv2.blendLinear(tint, picture, weight, 1 - weight)
    picture = cv2.copyMakeBorder(picture, 0, 0, 0, max(_MIN_WIDTH - size[0], 0), cv2.BORDER_CONSTANT)
    scale_bar = _colours(np.linspace(0, 1, picture.shape[1], dtype=np.float32)[None].repeat(10, 0))
    ranked = sorted(probabilities.items(), key=lambda item: -item[1])[:_MOST_LABELS]
    lines = [f"attention per patch: 0 to {attention.max():.0%}", *(f"{label}: {score:.3f}" for label, score in ranked)]
    return with_caption(np.vstack([picture, scale_bar]), lines)


def with_caption(picture: Pixels, lines: Sequence[str]) -> Pixels:
    caption = np.zeros((_LINE * len(lines) + 10, picture.shape[1], 3), np.uint8)
    for row, line in enumerate(lines, start=1):
        cv2.putText(
            caption, line, (8, _LINE * row - 2), cv2.FONT_HERSHEY_SIMPLEX, 0.55, (255, 255, 255), 1, cv2.LINE_AA
        )
    return np.vstack([picture, caption])


def _colours(heat: Floats) -> Any:
    return cv2.cvtColor(cv2.applyColorMap((255 * heat).astype(np.uint8), cv2.COLORMAP_INFERNO), cv2.COLOR_BGR2RGB)
