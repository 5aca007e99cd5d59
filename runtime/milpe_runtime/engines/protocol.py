"""What every engine is given, and what it offers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Protocol

from milpe_runtime.arrays import Floats, Mask, Pixels
from milpe_runtime.feature_files import BagFormat
from milpe_runtime.images.recipe import Recipe
from milpe_runtime.storage import file_digest

EXTRACTOR_FILE, AGGREGATOR_FILE = "extractor.onnx", "aggregator.onnx"


@dataclass(frozen=True)
class Variant:
    """One way to run a model. The precision is the extractor's: the aggregator always runs in FP32."""

    engine: str
    precision: str = "fp32"
    device: str = "cpu"

    def __str__(self) -> str:
        return f"{self.engine} {self.precision} on {self.device}"

    @property
    def device_kind(self) -> str:
        return self.device.partition(":")[0]

    @property
    def device_index(self) -> int:
        return int(self.device.partition(":")[2] or 0)


def extractor_file(variant: Variant) -> str:
    """ONNX carries FP16 and INT8 in the graph. BF16 is an engine's way of running the FP32 graph."""
    if variant.precision == "int8" and variant.engine == "trt":
        return "extractor.int8-symmetric.onnx"
    return f"extractor.{variant.precision}.onnx" if variant.precision in ("fp16", "int8") else EXTRACTOR_FILE


@dataclass(frozen=True)
class ModelFiles:
    """A folder of exported graphs. There is no extractor without a recipe, and no aggregator without outputs."""

    folder: Path
    recipe: Recipe | None
    feature_width: int
    outputs: int
    checksums: Mapping[str, str] = field(default_factory=dict)
    bags: BagFormat = field(default_factory=BagFormat)
    has_uncertainty: bool = False

    @property
    def usual_instances(self) -> int | None:
        """The bag size to specialise the aggregator for, if there is one."""
        return self.recipe.instances if self.recipe else self.bags.usual_size

    def digest(self, name: str) -> str:
        return self.checksums.get(name) or file_digest(self.folder / name)


class Scores(NamedTuple):
    probabilities: Floats
    """`(bags, outputs)`"""
    attention: Floats
    """`(bags, instances)`"""
    uncertainty: Floats | None = None
    """`(bags, outputs)`, from a model that has a posterior."""

    @property
    def arrays(self) -> list[Floats]:
        return [array for array in self if array is not None]

    def by_bag(self) -> list["Scores"]:
        return [Scores(*own) for own in zip(*self.arrays, strict=True)]


class Engine(Protocol):
    """Every method but `close` is safe to call from several threads."""

    images_per_batch: int
    """How many images `score` takes for the price of one."""
    lanes: int
    """How many `score` calls can run at once."""
    concurrency: int
    """How many images must be under way, being read or scored, to keep the hardware busy."""

    def extract(self, patches: Pixels) -> Floats:
        """`(n, channels, patch, patch)` to `(n, width)`."""

    def aggregate(self, features: Floats, mask: Mask) -> Scores: ...

    def score(self, images: Sequence[Pixels]) -> Scores:
        """Both steps, for whole images' patches."""

    def stopwatch(self, job: Callable[[], object]) -> float:
        """The seconds that a call of this engine takes, by its device's own clock."""

    def close(self) -> None: ...
