"""Holds every way of running a bundle to the FP32 PyTorch model."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from milpe_export.graphs import TRACED_BATCH, TRACED_INSTANCES
from milpe_export.model import Model, reference_features
from milpe_export.progress import progress
from milpe_export.rewrites.position_table import TABLE_ROWS
from milpe_runtime.arrays import Floats, pad_bags, relative_error
from milpe_runtime.bundle import Fidelity
from milpe_runtime.concurrency import map_ahead
from milpe_runtime.engines.protocol import Engine, Variant
from milpe_runtime.errors import EngineError, MilpeError
from milpe_runtime.known_answers import KnownAnswers
from milpe_runtime.storage import cache_folder, file_digest, write_json
from milpe_runtime.synthetic import synthetic_bag, synthetic_patches

FP32_TOLERANCE = 1e-4
MAX_MEAN_DIFFERENCE, MAX_DIFFERENCE, MAX_AUROC_LOSS = 0.01, 0.05, 0.005

# PyTorch itself scores this many pixels of validation images: four radiographs, or thousands of small images.
_PYTORCH_PIXELS = 4 * 24 * 512**2
_UNTRACED_BATCHES = ([1], [2], [TRACED_INSTANCES + 6, 3, TRACED_INSTANCES + 19], [TABLE_ROWS + 7])
_NOT_A_NUMBER = 1.0  # stands for the difference where an output is NaN


class FidelityError(MilpeError):
    """An exported model does not give the trained model's answers."""


@dataclass(frozen=True)
class Validation:
    paths: Sequence[Path]
    """Images or feature files that the model was not fitted to."""
    auroc: Callable[[Floats], float]
    """Of probabilities for the first so many paths; NaN where they hold one class only."""
    calibration: Sequence[Path] = ()
    """Training images, which INT8 needs."""


def faults(precision: str, fidelity: Fidelity) -> list[str]:
    """The limits that a variant breaks."""
    limits = [
        ("mean |Δp|", fidelity.mean_difference, MAX_MEAN_DIFFERENCE),
        ("max |Δp|", fidelity.max_difference, MAX_DIFFERENCE),
        ("AUROC loss", fidelity.auroc_loss, MAX_AUROC_LOSS),
    ]
    if precision == "fp32":
        limits = [
            ("max |Δp|", fidelity.max_difference, FP32_TOLERANCE),
            ("feature error", fidelity.feature_error, FP32_TOLERANCE),
        ]
    return [f"{what} is {value:.2g}, over {limit:g}" for what, value, limit in limits if value > limit]


class Verifier:
    """FP32 variants are compared with PyTorch. Judging a lower precision's AUROC takes more images than PyTorch
    scores in reasonable time, so for the rest an FP32 engine that has passed stands in for it."""

    def __init__(self, model: Model, validation: Validation) -> None:
        self._model, self._validation = model, validation
        recipe = model.recipe
        count = max(_PYTORCH_PIXELS // (recipe.instances * recipe.patch**2), 1) if recipe else None
        probabilities = []
        for index, path in enumerate(progress(validation.paths[:count], "scoring in PyTorch")):
            features = model.features(path)
            probabilities.append(model.aggregate(*pad_bags([features])).probabilities[0])
            if index == 0:
                self._features = features
        self._expected: Floats = np.stack(probabilities)
        self._scored_by_pytorch = len(probabilities)
        self.known_answers = self._known_answers()

    @property
    def is_complete(self) -> bool:
        return len(self._expected) == len(self._validation.paths)

    def complete(self, fp32: Engine, graphs_key: str) -> None:
        """This is the longest step of an export, so each score is cached for one that is repeated or interrupted."""
        folder, rest = cache_folder("references") / graphs_key[:24], self._validation.paths[len(self._expected) :]
        entries = {path: folder / f"{file_digest(path)}.json" for path in rest}
        missing = [path for path in rest if not (entries[path].exists() and entries[path].stat().st_size)]
        for path, scores in zip(missing, self._score(fp32, missing, "scoring in FP32"), strict=True):
            write_json(entries[path], scores.tolist())
        cached = [json.loads(entries[path].read_bytes()) for path in rest]
        self._expected = np.array([*self._expected, *cached], np.float32)

    def measure(self, engine: Engine, variant: Variant, is_brief: bool) -> Fidelity:
        """A brief check covers only the bags that PyTorch scored."""
        expected = self._expected[: self._scored_by_pytorch if is_brief else None]
        scores = []
        for own in self._score(engine, self._validation.paths[: len(expected)], f"checking {variant}"):
            scores.append(own)
            if np.abs(own - expected[len(scores) - 1]).max() > MAX_DIFFERENCE:
                break  # the rest cannot save it
        found, expected = np.stack(scores), expected[: len(scores)]
        difference = np.nan_to_num(np.abs(found - expected), nan=_NOT_A_NUMBER)
        if (untraced := self._untraced_difference(engine)) > FP32_TOLERANCE:
            raise EngineError(f"the aggregator is {untraced:.2g} off at untraced bag sizes")
        return Fidelity(
            bags=len(expected),
            mean_difference=float(difference.mean(0).max()),  # the worst label's
            max_difference=max(float(difference.max()), untraced),
            auroc_loss=float(np.nan_to_num(self._validation.auroc(expected) - self._validation.auroc(found))),
            feature_error=self._feature_error(engine),
        )

    def require_dynamic_batch(self, extract: Callable[..., Floats]) -> None:
        """Engines fix the batch size as they load, so the extractor's file is also tried as it stands."""
        assert self._model.recipe
        patches = self._model.recipe.patches(self._validation.paths[0])
        for size in (1, TRACED_BATCH + 1):
            rows = np.arange(size) % len(patches)
            if not (error := relative_error(extract(patches[rows]), self._features[rows])) <= FP32_TOLERANCE:
                raise FidelityError(f"the exported extractor is {error:.2g} off for a batch of {size}")

    def _score(self, engine: Engine, paths: Sequence[Path], what: str) -> Iterable[Floats]:
        def score(path: Path) -> Floats:
            if self._model.recipe:
                return engine.score([self._model.recipe.patches(path)]).probabilities
            return engine.aggregate(*pad_bags([self._model.features(path)])).probabilities

        return (it for (it,) in progress(map_ahead(score, paths, engine.concurrency), what, len(paths)))

    def _feature_error(self, engine: Engine) -> float:
        if not self._model.recipe:
            return 0.0
        features = engine.extract(self._model.recipe.patches(self._validation.paths[0]))
        return float(np.nan_to_num(relative_error(features, self._features), nan=_NOT_A_NUMBER))

    def _untraced_difference(self, engine: Engine) -> float:
        random = np.random.default_rng(0)
        differences = []
        for sizes in _UNTRACED_BATCHES:
            batch = pad_bags([random.choice(self._features, size) for size in sizes])
            outputs = zip(engine.aggregate(*batch).arrays, self._model.aggregate(*batch).arrays, strict=True)
            differences += [np.abs(found - expected).max() for found, expected in outputs]
        return float(np.nan_to_num(np.max(differences), nan=_NOT_A_NUMBER))

    def _known_answers(self) -> KnownAnswers:
        model = self._model
        if model.extractor and model.recipe:
            patches = synthetic_patches(model.recipe, 2)
            features = reference_features(model.extractor, model.recipe, patches)
            bag = np.resize(features, (model.recipe.instances, model.feature_width))
        else:
            patches, features = np.empty(0, np.uint8), np.empty(0, np.float32)
            bag = synthetic_bag(model.bags.usual_size or 16, model.feature_width)
        (scores,) = model.aggregate(*pad_bags([bag])).by_bag()
        return KnownAnswers(patches, features, bag, scores.probabilities, scores.attention)
