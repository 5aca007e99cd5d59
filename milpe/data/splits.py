"""Train, validation and test splits that keep each patient on one side."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from milpe_runtime.arrays import Floats
from milpe_runtime.storage import json_digest

SPLITS = ("train", "val", "test")
SPLIT_NAMES = {name: name for name in SPLITS} | {"training": "train", "testing": "test"}
SPLIT_NAMES |= dict.fromkeys(("valid", "validate", "validation", "dev"), "val")
SHARES = {"train": 0.7, "val": 0.15, "test": 0.15}


def assign_splits(patients: Sequence[str], targets: Floats, shares: Mapping[str, float] = SHARES) -> list[str]:
    """Deal patients out, stratified by their rarest positive label.

    The result depends on neither the row order nor the training seed, so runs on one manifest can be compared.
    """
    rows: dict[str, list[int]] = defaultdict(list)
    for row, patient in enumerate(patients):
        rows[patient].append(row)
    positive = targets == 1
    rarest_first = np.argsort(positive.sum(0), kind="stable")
    dealt: dict[int, dict[str, int]] = defaultdict(lambda: dict.fromkeys(shares, 0))
    split_of = {}
    for patient in sorted(rows, key=json_digest):
        has = positive[rows[patient]].any(0)[rarest_first]
        counts = dealt[int(has.argmax()) if has.any() else -1]
        split_of[patient] = min(shares, key=lambda split: counts[split] / shares[split])
        counts[split_of[patient]] += len(rows[patient])
    return [split_of[patient] for patient in patients]
