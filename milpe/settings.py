"""Everything that shapes a training run. Saved with it."""

from dataclasses import dataclass, field
from typing import Any

from milpe.models import AGGREGATORS, BASELINES, POSITIONS
from milpe_runtime.errors import MilpeError, require_choice, require_device
from milpe_runtime.names import AUTO, INTENSITIES

MNIST, PLAIN_MNIST, PRETRAINED, RANDOM = "mnist", "mnist-plain", "pretrained", "random"
FLAT_IMAGES = "flat-28"
AUTO_POSITIONS = ("none", "modulated")
FEATURE_PRECISIONS = (AUTO, "fp32", "fp16", "bf16")


@dataclass(frozen=True)
class Settings:
    labels: tuple[str, ...] = ("label",)
    """The manifest's label columns."""
    index: str | None = None
    """For a MIPL `.mat` file, the file of its split. By default `index/index1.mat` beside it."""
    model: str = "abmil"
    model_options: dict[str, Any] = field(default_factory=dict)
    """The aggregator's own arguments."""
    position: str = AUTO
    """`auto` trains with each of `AUTO_POSITIONS`, and keeps the model that validation prefers."""
    trunk: int | None = None
    """Linear layers before the aggregator. By default 2 for the plain MNIST network, as in the paper, and 1 for
    ABMIL on 32 to 255 ready features."""
    extractor: str = "densenet121"
    weights: str = PRETRAINED
    grid: tuple[int, int] = (6, 4)
    patch: int | None = None
    """By default 512, or 28 for the MNIST network."""
    channels: int | None = None
    """By default 3 if the training images are in colour, else 1."""
    intensity: str = "window"
    precision: str = AUTO
    """Of feature extraction. With `auto`, training steps also use BF16 where the CPU has it."""
    device: str = AUTO
    seed: int = 0
    epochs: int | None = None
    """At most. By default 200, or 30 for partial labels."""
    anneal: bool | None = None
    """Whether the learning rate falls to zero over the epochs. By default only for partial labels."""
    patience: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    position_learning_rate: float | None = None
    """For an encoding that learns. A cell's weights touch one instance of a bag, so they need far larger steps."""
    feature_spread: float | None = None
    """The standard deviation that the head scales its input to. At 0 it leaves its input as it is."""
    weight_decay: float = 0.01
    blank_start: bool | None = None
    """Whether the classifier starts at zero rather than at random."""
    augment: bool = True
    """Whether an extractor that is trained sees its patches slightly warped."""

    def __post_init__(self) -> None:
        # JSON and callers give lists, and one label is often given bare.
        object.__setattr__(self, "labels", (self.labels,) if isinstance(self.labels, str) else tuple(self.labels))
        object.__setattr__(self, "grid", tuple(self.grid))
        object.__setattr__(self, "index", self.index and str(self.index))
        require_choice("model", self.model, AGGREGATORS | BASELINES)
        require_choice("position", self.position, (AUTO, *POSITIONS))
        require_choice("intensity", self.intensity, INTENSITIES)
        require_choice("precision", self.precision, FEATURE_PRECISIONS)
        require_device(self.device)
        for name in ("patch", "epochs", "patience", "batch_size", "learning_rate", "position_learning_rate"):
            if (value := getattr(self, name)) is not None and not value > 0:
                raise MilpeError(f"{name} must be above 0, not {value}")
        if not (
            self.weight_decay >= 0 and min(self.trunk or 0, self.feature_spread or 0) >= 0 and 0 <= self.seed < 2**63
        ):
            raise MilpeError("weight_decay, trunk, feature_spread and seed must not be negative")

    @property
    def end_to_end(self) -> bool:
        """Only the MNIST network is trained with the head. Every other extractor is frozen."""
        return self.extractor in (MNIST, PLAIN_MNIST)
