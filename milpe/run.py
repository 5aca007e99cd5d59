"""A run: the folder that training writes. It holds settings, weights, splits and the report, and no pickle."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from safetensors.torch import load_model, save
from torch import nn

from milpe.data.labels import Task
from milpe.data.manifest import Manifest
from milpe.models.building import build_head
from milpe.models.extractors import build_extractor
from milpe.models.head import Calibrated
from milpe.settings import Settings
from milpe_export.model import Model
from milpe_runtime.feature_files import BagFormat
from milpe_runtime.images.recipe import Recipe
from milpe_runtime.sealed import SealedFormat
from milpe_runtime.storage import PathLike

RUN_FORMAT = SealedFormat("run", version=1, made_by="milpe train")
_WEIGHTS_FILE, _SPLITS_FILE = "weights.safetensors", "splits.json"


@dataclass(frozen=True)
class Run:
    folder: Path
    settings: Settings
    task: Task
    recipe: Recipe | None
    feature_width: int
    bags: BagFormat
    thresholds: list[float]
    features_from: str | None
    """The engine and precision that extracted the training features."""
    data_fingerprint: str

    def describe(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if name != "folder"}

    @property
    def summary(self) -> dict[str, Any]:
        """What reports and bundles say of the model. Unlike the settings, it holds no path."""
        return {
            "aggregator": self.settings.model,
            "options": self.settings.model_options,
            "trunk": self.settings.trunk,
            "position": self.settings.position,
            "extractor": None if self.settings.extractor == "none" else self.settings.extractor,
            "label_columns": self.task.columns,
            "feature_columns": self.task.features,
            "data_fingerprint": self.data_fingerprint,
        }

    @property
    def metrics(self) -> dict[str, Any]:
        """The report's figures, by split."""
        splits: dict[str, Any] = json.loads((self.folder / "report.json").read_bytes())["splits"]
        return splits

    def save(self, extractor: nn.Module | None, head: Calibrated, data: Manifest) -> None:
        weights = {name: it.contiguous() for name, it in _together(extractor, head).state_dict().items()}
        (self.folder / _WEIGHTS_FILE).write_bytes(save(weights))
        rows = {name: getattr(data, name) for name in ("row_numbers", "names", "patients", "splits")}
        targets = np.nan_to_num(data.targets, nan=-1).astype(int).tolist()
        splits = {"source": str(data.source.absolute()), **rows, "targets": targets}
        if data.candidates is not None:
            splits["candidates"] = data.candidates.astype(int).tolist()
        (self.folder / _SPLITS_FILE).write_text(json.dumps(splits))
        RUN_FORMAT.write(self.folder, self.describe(), [_WEIGHTS_FILE, _SPLITS_FILE])

    @classmethod
    def open(cls, folder: PathLike) -> Self:
        content = RUN_FORMAT.read(Path(folder))
        del content["id"], content["checksums"]
        content["settings"], content["task"] = Settings(**content["settings"]), Task(**content["task"])
        content["recipe"] = content["recipe"] and Recipe(**content["recipe"])
        content["bags"] = BagFormat(**content["bags"])
        return cls(Path(folder), **content)

    def load_model(self) -> Model:
        extractor = build_extractor(self.settings.extractor, self.recipe) if self.recipe else None
        head = build_head(self.settings, self.task, self.feature_width, self.recipe, self.bags).eval()
        load_model(_together(extractor, head), self.folder / _WEIGHTS_FILE)
        return Model(
            head=head,
            feature_width=self.feature_width,
            task=self.task.kind,
            labels=self.task.outputs,
            thresholds=self.thresholds,
            extractor=extractor,
            recipe=self.recipe,
            bags=self.bags,
            has_uncertainty=head.head.aggregator.has_posterior,
            description=self.summary,
        )

    def load_data(self) -> Manifest:
        """The rows that training used, with their splits, whatever has become of the manifest since."""
        content = json.loads((self.folder / _SPLITS_FILE).read_bytes())
        targets = np.array(content["targets"], np.float32)
        targets[targets < 0] = np.nan
        if "candidates" in content:
            content["candidates"] = np.array(content["candidates"], np.float32)
        return Manifest(**content | {"source": Path(content["source"]), "task": self.task, "targets": targets})


def _together(extractor: nn.Module | None, head: Calibrated) -> nn.Module:
    return nn.ModuleDict({"head": head} | ({"extractor": extractor} if extractor else {}))
