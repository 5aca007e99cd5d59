"""The bundle format: a folder of graphs, described and checksummed by `bundle.json`."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from milpe_runtime.arrays import Floats
from milpe_runtime.engines.protocol import ModelFiles, Variant
from milpe_runtime.errors import BundleError
from milpe_runtime.feature_files import BagFormat, read_features
from milpe_runtime.images.recipe import Recipe
from milpe_runtime.names import AUTO
from milpe_runtime.sealed import SealedFormat
from milpe_runtime.storage import PathLike

BUNDLE_FORMAT = SealedFormat("bundle", version=1, made_by="milpe export", error=BundleError)


@dataclass(frozen=True)
class Fidelity:
    """How far one variant is from the FP32 PyTorch model, on validation data and at untraced sizes."""

    bags: int
    mean_difference: float
    max_difference: float
    auroc_loss: float
    feature_error: float


@dataclass(frozen=True)
class Check:
    """What export found when it tried one variant."""

    variant: Variant
    passed: bool
    fidelity: Fidelity
    known_answer_error: float
    seconds: float | None
    """For one bag, on the exporting host. None where that host could not run it and the figures are simulated."""
    int8_share: float | None = None
    """Of the layers' arithmetic. The rest is too sensitive, and stays in FP32."""


@dataclass(frozen=True)
class Bundle:
    folder: Path
    task: str
    labels: list[str]
    thresholds: list[float]
    recipe: Recipe | None
    """None for a model that takes ready features."""
    feature_width: int
    bags: BagFormat
    model: dict[str, Any]
    """The architecture and the label columns, for people and for the toolkit. Inference never reads it."""
    has_uncertainty: bool = False
    engine: str = AUTO
    precision: str = AUTO
    """As named at export: what runs unless the caller chooses."""
    checks: list[Check] = field(default_factory=list)
    checksums: dict[str, str] = field(default_factory=dict)
    id: str = ""
    """Identifies the model: it covers every field and, through the checksums, every file."""

    @property
    def files(self) -> ModelFiles:
        return ModelFiles(
            self.folder,
            self.recipe,
            self.feature_width,
            len(self.labels),
            self.checksums,
            self.bags,
            self.has_uncertainty,
        )

    @property
    def verified(self) -> dict[Variant, Check]:
        """The variants that passed, fastest first."""
        passed = sorted((check for check in self.checks if check.passed), key=lambda check: check.seconds or 0)
        return {check.variant: check for check in passed}

    def read_bag(self, source: object) -> Floats:
        """Of ready features."""
        return read_features(source, self.feature_width, self.bags)

    def describe(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if name not in ("folder", "checksums", "id")}

    def seal(self) -> None:
        """Write `bundle.json` for the files that now lie in the folder."""
        BUNDLE_FORMAT.write(self.folder, self.describe(), [it.name for it in self.folder.iterdir() if it.is_file()])

    @classmethod
    def open(cls, folder: PathLike) -> Self:
        content = BUNDLE_FORMAT.read(Path(folder))
        content["recipe"] = content["recipe"] and Recipe(**content["recipe"])
        content["bags"] = BagFormat(**content["bags"])
        content["checks"] = [
            Check(**check | {"variant": Variant(**check["variant"]), "fidelity": Fidelity(**check["fidelity"])})
            for check in content["checks"]
        ]
        return cls(Path(folder), **content)
