"""One split's predictions, boiled down to what the report shows."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from milpe.data.manifest import Manifest
from milpe.evaluation import metrics
from milpe_runtime.arrays import Floats
from milpe_runtime.images.recipe import Recipe

_CURVE_POINTS = 200
_POSITIONS_SHOWN = 256


class _MeanAttention:
    """Attention at each position, averaged over the bags that reach it, without keeping the bags."""

    def __init__(self, recipe: Recipe | None) -> None:
        self._rows = recipe.rows if recipe else 1
        self._total, self._count = np.zeros((2, recipe.instances if recipe else _POSITIONS_SHOWN))

    def add(self, attention: Floats) -> None:
        scores = attention.ravel()[: len(self._total)]
        self._total[: len(scores)] += scores
        self._count[: len(scores)] += 1

    def grid(self) -> list[list[float]]:
        reached = self._count > 0
        means: list[list[float]] = (self._total[reached] / self._count[reached]).reshape(self._rows, -1).tolist()
        return means


def summarise(
    data: Manifest, results: Iterable[tuple[Floats, Floats]], recipe: Recipe | None, thresholds: Sequence[float]
) -> dict[str, Any]:
    """From each row's probabilities and attention. A figure that the data cannot give is None.

    The summary holds no path or patient ID, so a report can be shared.
    """
    targets, probabilities = data.targets, np.empty_like(data.targets)
    attention = _MeanAttention(recipe)
    for row, (bag_probabilities, bag_attention) in enumerate(results):
        probabilities[row] = bag_probabilities
        attention.add(bag_attention)
    areas = metrics.auroc(targets, probabilities)
    resampled = metrics.bootstrap_auroc(targets, probabilities, data.patients)
    defined = np.isfinite(areas)
    likeliest = probabilities.argmax(1)
    called = np.eye(len(areas), dtype=bool)[likeliest] if data.task.exclusive else probabilities >= thresholds
    labels = {
        name: {
            "auroc": float(areas[index]) if defined[index] else None,
            "interval": metrics.interval(resampled[:, index]),
            "threshold": None if data.task.exclusive else thresholds[index],
            **_label_figures(targets[:, index], probabilities[:, index], called[:, index]),
        }
        for index, name in enumerate(data.task.outputs)
    }
    return {
        "bags": len(data),
        "patients": len(set(data.patients)),
        "auroc": float(areas[defined].mean()) if defined.any() else None,
        "interval": metrics.interval(resampled[:, defined].mean(1)) if defined.any() else None,
        "accuracy": _mean(called[targets == 1] if data.task.exclusive else (called == targets)[targets >= 0]),
        "among_candidates": None if data.candidates is None else _mean(data.candidates[called]),
        "labels": labels,
        "mean_attention": attention.grid(),
    }


def _label_figures(targets: Floats, probabilities: Floats, called: metrics.Array) -> dict[str, Any]:
    positive, negative = targets == 1, targets == 0
    curves: dict[str, Any] = {"roc": None, "reliability": None}
    if positive.any() and negative.any():
        false_rate, true_rate, _ = metrics.roc_curve(targets, probabilities)
        kept = np.unique(np.linspace(0, len(false_rate) - 1, _CURVE_POINTS).astype(int))
        curves = {
            "roc": {"false_rate": [0, *false_rate[kept].tolist()], "true_rate": [0, *true_rate[kept].tolist()]},
            "reliability": metrics.reliability(targets, probabilities),
        }
    return {
        "positives": int(positive.sum()),
        "negatives": int(negative.sum()),
        "sensitivity": _mean(called[positive]),
        "specificity": _mean(~called[negative]),
        "brier": _mean((probabilities - targets)[positive | negative] ** 2),
        **curves,
    }


def _mean(values: metrics.Array) -> float | None:
    return float(values.mean()) if len(values) else None
