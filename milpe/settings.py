"""Everything that shapes a training run. Saved with it."""

from dataclasses import dataclass

from milpe.models import AGGREGATORS, POSITIONS
from milpe_runtime.errors import MilpeError, require_choice, require_device
from milpe_runtime.names import AUTO, INTENSITIES

MNIST, PRETRAINED, RANDOM = "mnist", "pretrained", "random"
FEATURE_PRECISIONS = (AUTO, "fp32", "fp16", "bf16")


@dataclass(frozen=True)
class Settings:
    labels: tuple[str, ...] = ("label",)
    """The manifest's label columns."""
    model: str = "abmil"
    position: str = "sinusoidal"
    extractor: str = "densenet121"
    weights: str = PRETRAINED
    grid: tuple[int, int] = (6, 4)
    patch: int | None = None
    """By default 512, or 28 for the MNIST network."""
    channels: int | None = None
    """By default 3 if the training images are in colour, else 1."""
    intensity: str = "window"
    precision: str = AUTO
    """Of feature extraction."""
    device: str = AUTO
    seed: int = 0
    epochs: int = 200
    patience: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    feature_spread: float | None = None
    """The standard deviation that the head scales its input to."""
    weight_decay: float = 0.01

    def __post_init__(self) -> None:
        # JSON and callers give lists, and one label is often given bare.
        object.__setattr__(self, "labels", (self.labels,) if isinstance(self.labels, str) else tuple(self.labels))
        object.__setattr__(self, "grid", tuple(self.grid))
        require_choice("model", self.model, AGGREGATORS)
        require_choice("position", self.position, POSITIONS)
        require_choice("intensity", self.intensity, INTENSITIES)
        require_choice("precision", self.precision, FEATURE_PRECISIONS)
        require_device(self.device)
        for name in ("patch", "epochs", "patience", "batch_size", "learning_rate", "feature_spread"):
            if (value := getattr(self, name)) is not None and not value > 0:
                raise MilpeError(f"{name} must be above 0, not {value}")
        if not (self.weight_decay >= 0 and 0 <= self.seed < 2**63):
            raise MilpeError("weight_decay and seed must not be negative")

    @property
    def end_to_end(self) -> bool:
        """Only the MNIST network is trained with the head. Every other extractor is frozen."""
        return self.extractor == MNIST
