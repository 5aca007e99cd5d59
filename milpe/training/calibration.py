"""Calibration and operating thresholds. Both are fitted on the validation split alone."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_expit, log_softmax, logsumexp

from milpe.evaluation.metrics import Array, roc_curve

# Always positive, so that calibration never turns a ranking round or flattens it into ties.
_SLOPES = (0.01, 100)


def fit_calibration(logits: Array, targets: Array, exclusive: bool) -> tuple[Array, Array]:
    """Slopes and intercepts for the logits: Platt scaling for each label, or one temperature for classes."""
    logits = logits.astype(np.float64)
    if exclusive:
        return np.full(logits.shape[1], _inverse_temperature(logits, targets)), np.zeros(logits.shape[1])
    known = ~np.isnan(targets)
    fits = [_platt(logits[rows, label], targets[rows, label]) for label, rows in enumerate(known.T)]
    slopes, intercepts = np.transpose(fits)
    return slopes, intercepts


def youden_threshold(targets: Array, probabilities: Array) -> float:
    """Maximises sensitivity plus specificity. It lies midway between two scores, so rounding flips neither."""
    false_rate, true_rate, thresholds = roc_curve(targets, probabilities)
    best = int(np.argmax(true_rate - false_rate))
    return float(thresholds[best : best + 2].mean())


def _platt(logits: Array, targets: Array) -> Array:
    # Platt's softened targets keep a perfectly separated split from giving certainty.
    positives, negatives = targets.sum(), (1 - targets).sum()
    soft = np.where(targets == 1, (positives + 1) / (positives + 2), 1 / (negatives + 2))

    def loss(parameters: Array) -> tuple[float, Array]:
        scaled = parameters[0] * logits + parameters[1]
        residual = expit(scaled) - soft
        value = -np.mean(soft * log_expit(scaled) + (1 - soft) * log_expit(-scaled))
        return value, np.array([np.mean(residual * logits), np.mean(residual)])

    fitted: Array = minimize(loss, [1, 0], jac=True, bounds=[_SLOPES, (None, None)]).x
    return fitted


def _inverse_temperature(logits: Array, possible: Array) -> float:
    """Makes each bag's class, or its set of candidates, as likely as it can be."""
    doubt = possible.shape[1] / (len(possible) + possible.shape[1])  # as above: one imagined bag of each class

    def loss(slope: Array) -> float:
        log_chances = log_softmax(slope * logits, 1)
        return -float((1 - doubt) * logsumexp(log_chances, 1, b=possible).mean() + doubt * log_chances.mean())

    return float(minimize(loss, [1], bounds=[_SLOPES]).x[0])
