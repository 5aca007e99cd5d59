"""How much position says about a finding, and whether attention finds it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from milpe.data.findings import Findings
from milpe_runtime.arrays import Floats
from milpe_runtime.errors import MilpeError


def position_dependence(instance_labels: ArrayLike) -> float:
    """G_D of Krishnamoorthy and Wiens, for `(bags, n)` labels of 0 and 1.

    It is 0 where positives are spread evenly over the positions, and 1 where all lie at one.
    """
    try:
        labels = np.asarray(instance_labels, bool)
    except ValueError:
        raise MilpeError("G_D needs bags of one size") from None
    if labels.ndim != 2 or labels.shape[1] < 2 or not labels.any():
        raise MilpeError("G_D needs (bags, n) labels, with n at least 2 and at least one positive")
    counts, n = labels.sum(0), labels.shape[1]
    return float(n * np.abs(counts - counts.mean()).sum() / (2 * (n - 1) * counts.sum()))


def localisation(findings: Findings, attentions: Sequence[Mapping[str, Floats]]) -> dict[str, dict[str, Any]]:
    """By label: G_D, and how often the most attended instance is positive, beside how often a random one is.

    `attentions` has each bag's attention by name, for one model or several.
    """
    figures = {}
    for label, bags in findings.items():
        if scored := [name for name in bags if name in attentions[0]]:
            sizes = {len(positive) for positive in bags.values()}
            figures[label] = {
                "bags": len(scored),
                "g_d": position_dependence(list(bags.values())) if len(sizes) == 1 and sizes != {1} else None,
                "top_instance_hits": float(
                    np.mean([bags[name][it[name].argmax()] for name in scored for it in attentions])
                ),
                "by_chance": float(np.mean([bags[name].mean() for name in scored])),
            }
    return figures
