"""AUROC with patient-level intervals, and the curves of the report.

Targets are `(bags, outputs)` of 0, 1 or NaN for unknown; a multi-class task is scored one class against the rest.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

RESAMPLES = 1000
_CHUNK_VALUES = 2**18  # resamples are taken a few at a time, to stay in cache


class _Ranking:
    """One label's scores, sorted once, so that AUROC under any weighting of the bags is a cumulative sum."""

    def __init__(self, targets: Array, scores: Array) -> None:
        negatives = np.flatnonzero(targets == 0)
        self.negatives, self.positives = negatives[np.argsort(scores[negatives])], np.flatnonzero(targets == 1)
        self.below, self.up_to = (
            np.searchsorted(scores[self.negatives], scores[self.positives], side) for side in ("left", "right")
        )

    def auroc(self, weights: Array) -> Array:
        """One value for each row of `(resamples, bags)` weights; NaN where a class is absent. Ties count half."""
        negative_weight = np.zeros((len(weights), len(self.negatives) + 1), np.int64)
        np.cumsum(weights.take(self.negatives, 1), axis=1, out=negative_weight[:, 1:])
        positive_weight = weights.take(self.positives, 1)
        beaten = negative_weight.take(self.below, 1) + negative_weight.take(self.up_to, 1)
        with np.errstate(invalid="ignore"):
            area: Array = (positive_weight * beaten).sum(1) / (2 * positive_weight.sum(1) * negative_weight[:, -1])
        return area


def auroc(targets: Array, scores: Array) -> Array:
    """For each output."""
    ones = np.ones((1, len(targets)), np.int64)
    return np.concatenate([_Ranking(*column).auroc(ones) for column in zip(targets.T, scores.T, strict=True)])


def mean_auroc(targets: Array, scores: Array) -> float:
    """Over the outputs that have both classes."""
    values = auroc(targets, scores)
    return float(np.nanmean(values)) if np.isfinite(values).any() else float("nan")


def bootstrap_auroc(
    targets: Array, scores: Array, patients: Sequence[str], resamples: int = RESAMPLES, seed: int = 0
) -> Array:
    """`(resamples, outputs)`. Whole patients are drawn, since one patient's images are not independent."""
    names, patient_of = np.unique(patients, return_inverse=True)
    rankings = [_Ranking(*column) for column in zip(targets.T, scores.T, strict=True)]
    random = np.random.default_rng(seed)
    step = max(_CHUNK_VALUES // len(targets), 1)
    values = []
    for start in range(0, resamples, step):
        draws = random.integers(len(names), size=(min(step, resamples - start), len(names)))
        weights = np.stack([np.bincount(draw, minlength=len(names)) for draw in draws]).take(patient_of, 1)
        values.append(np.stack([ranking.auroc(weights) for ranking in rankings], 1))
    return np.concatenate(values)


def interval(values: Array) -> list[float] | None:
    """The central 95% of the resamples in which the value exists."""
    defined = values[np.isfinite(values)]
    return [float(bound) for bound in np.percentile(defined, [2.5, 97.5])] if len(defined) else None


def gain_test(gains: Array) -> dict[str, Any]:
    """A paired bootstrap test, from two models' differences on the same resamples: mean, interval and two-sided p."""
    gains = gains[np.isfinite(gains)]
    p = min(2 * (min((gains <= 0).sum(), (gains >= 0).sum()) + 1) / (len(gains) + 1), 1)
    return {"gain": float(gains.mean()) if len(gains) else None, "interval": interval(gains), "p": float(p)}


def quartiles(values: Sequence[Any]) -> list[float]:
    """The first quartile, the median and the third."""
    return [float(it) for it in np.percentile(values, [25, 50, 75])]


def roc_curve(targets: Array, scores: Array) -> tuple[Array, Array, Array]:
    """False and true positive rates of `score >= threshold` for each distinct score, highest first. One label."""
    negatives, positives = np.sort(scores[targets == 0]), np.sort(scores[targets == 1])
    thresholds = np.union1d(negatives, positives)[::-1]
    false_rate, true_rate = (1 - np.searchsorted(side, thresholds) / len(side) for side in (negatives, positives))
    return false_rate, true_rate, thresholds


def reliability(targets: Array, probabilities: Array, bins: int = 10) -> dict[str, list[float]]:
    """Mean probability against observed frequency, in bins of equal size and at least ten bags. One label."""
    known = np.flatnonzero(~np.isnan(targets))
    groups = np.array_split(known[np.argsort(probabilities[known])], np.clip(len(known) // 10, 1, bins))
    return {
        "predicted": [float(probabilities[group].mean()) for group in groups],
        "observed": [float(targets[group].mean()) for group in groups],
    }
