"""The bundle format: a folder of graphs, described and checksummed by `bundle.json`."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from milpe_runtime.engines.protocol import ModelFiles, Variant
from milpe_runtime.errors import BundleError
from milpe_runtime.images.recipe import Recipe
from milpe_runtime.names import AUTO
from milpe_runtime.storage import PathLike, file_digest, json_digest, write_json

FORMAT_VERSION = 1
BUNDLE_FILE = "bundle.json"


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


@dataclass(frozen=True)
class Bundle:
    folder: Path
    task: str
    labels: list[str]
    thresholds: list[float]
    recipe: Recipe | None
    """None for a model that takes ready features."""
    feature_width: int
    model: dict[str, Any]
    """The architecture and the label columns, for people and for the toolkit. Inference never reads it."""
    engine: str = AUTO
    precision: str = AUTO
    """As named at export: what runs unless the caller chooses."""
    checks: list[Check] = field(default_factory=list)
    checksums: dict[str, str] = field(default_factory=dict)

    @property
    def files(self) -> ModelFiles:
        return ModelFiles(self.folder, self.recipe, self.feature_width, len(self.labels), self.checksums)

    @property
    def verified(self) -> dict[Variant, Check]:
        """The variants that passed, fastest first."""
        passed = sorted((check for check in self.checks if check.passed), key=lambda check: check.seconds or 0)
        return {check.variant: check for check in passed}

    def describe(self) -> dict[str, Any]:
        """The content of `bundle.json`. Its `id` covers every other field and, through the checksums, every file."""
        content = {"format_version": FORMAT_VERSION, **asdict(self)}
        del content["folder"]
        return {"id": json_digest(content), **content}

    def save(self) -> None:
        write_json(self.folder / BUNDLE_FILE, self.describe())

    @classmethod
    def open(cls, folder: PathLike) -> Self:
        """Read a bundle, refusing it unless every file is as export wrote it."""
        folder = Path(folder)
        content = _read_description(folder / BUNDLE_FILE)
        for name, checksum in content["checksums"].items():
            path = folder / name
            if not path.is_file():
                raise BundleError(f"{path}: is missing, so the bundle is damaged; copy or export it again")
            if file_digest(path) != checksum:
                raise BundleError(f"{path}: fails its checksum, so the bundle is damaged; copy or export it again")
        content["recipe"] = content["recipe"] and Recipe(**content["recipe"])
        content["checks"] = [
            Check(**check | {"variant": Variant(**check["variant"]), "fidelity": Fidelity(**check["fidelity"])})
            for check in content["checks"]
        ]
        return cls(folder, **content)


def _read_description(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise BundleError(f"{path.parent}: not a bundle, as it has no {BUNDLE_FILE}; `milpe export` makes one")
    try:
        content: dict[str, Any] = json.loads(path.read_bytes())
        if content["format_version"] > FORMAT_VERSION:
            raise BundleError(
                f"{path}: has format version {content['format_version']}, newer than the {FORMAT_VERSION} "
                "that this release reads; upgrade milpe"
            )
        intact = content.pop("id") == json_digest(content)
    except (ValueError, KeyError, TypeError):
        intact = False
    if not intact:
        raise BundleError(f"{path}: is damaged or was edited; copy or export the bundle again")
    del content["format_version"]
    return content
