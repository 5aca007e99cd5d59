"""Synthetic inputs with the FP32 PyTorch model's outputs. Every engine must reproduce them before it scores."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

import numpy as np

from milpe_runtime.arrays import Floats, Pixels, pad_bags, relative_error
from milpe_runtime.engines.protocol import Engine
from milpe_runtime.errors import EngineError

KNOWN_ANSWERS_FILE = "known_answers.npz"
_TOLERANCE = 1e-3


@dataclass(frozen=True)
class KnownAnswers:
    patches: Pixels
    """Empty for a model that takes ready features."""
    features: Floats
    bag: Floats
    probabilities: Floats
    attention: Floats

    def save(self, folder: Path) -> None:
        np.savez_compressed(folder / KNOWN_ANSWERS_FILE, **asdict(self))

    @classmethod
    def load(cls, folder: Path) -> Self:
        with np.load(folder / KNOWN_ANSWERS_FILE) as arrays:
            return cls(**arrays)

    def feature_error(self, engine: Engine) -> float:
        return relative_error(engine.extract(self.patches), self.features) if self.patches.size else 0.0

    def check(self, engine: Engine, error_at_export: float = 0.0) -> None:
        """Rounding differs between hosts, so twice the error seen at export is allowed. A real fault is far larger."""
        scores = engine.aggregate(*pad_bags([self.bag]))
        for what, error, limit in (
            ("features", self.feature_error(engine), 2 * error_at_export + _TOLERANCE),
            ("probabilities", np.abs(scores.probabilities[0] - self.probabilities).max(), _TOLERANCE),
            ("attention scores", np.abs(scores.attention[0] - self.attention).max(), _TOLERANCE),
        ):
            if not error <= limit:  # also true for NaN
                raise EngineError(f"its {what} are {error:.2g} off the bundle's known answers (limit {limit:.2g})")
