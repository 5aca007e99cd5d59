"""What Krishnamoorthy and Wiens (2024) ran on MNIST List, and what they found."""

from typing import Any

from milpe.training.stopping import Epoch, Stopping

LEVELS = (100, 89, 78, 67, 56, 44, 33, 22, 11, 0)
"""G_D in percent, for the nine in the last 1, 2, ... 10 places."""
RELATIVE_LEVEL = 22

# Their weight decay is an L2 term of 1e-6 or less, which changes nothing at this length of training.
PROTOCOL: dict[str, Any] = {
    "extractor": "mnist-plain",
    "batch_size": 1,
    "learning_rate": 1e-4,
    "weight_decay": 0.0,
    "epochs": 500,
    "patience": 5,
    "feature_spread": 0.0,
    "augment": False,
    "blank_start": False,
}

METHODS: dict[str, tuple[str, int, dict[str, Any], dict[str, Any]]] = {
    # The model, the layers of its trunk, its options, and those that change with an encoding.
    "abmil": ("abmil", 2, {}, {}),
    "clam-sb": ("clam-sb", 0, {"k": 5, "dropout": 0.0}, {"bag_weight": 0.5, "dropout": 0.25}),
    "clam-mb": ("clam-mb", 0, {"k": 1, "bag_weight": 0.5}, {"k": 5, "bag_weight": 0.3}),
    "dtfd": ("dtfd", 0, {"pseudo_bags": 5}, {}),
    "sgmil": ("sgmil", 2, {"hidden": 0, "margin": 0.2, "instance_weight": 0.5}, {"margin": 0.3, "instance_weight": 1}),
    "transmil": ("transmil", 2, {"hidden": 32}, {}),
    "dasmil": ("dasmil", 2, {}, {}),
    "nystrom": ("transmil", 0, {"hidden": 64, "ppeg": False}, {}),
    "exact+ppeg": ("transmil", 2, {"hidden": 32, "exact": True}, {}),
    "exact": ("transmil", 0, {"hidden": 64, "exact": True, "ppeg": False}, {}),
}
WRAPPED = ("abmil", "clam-sb", "clam-mb", "dtfd", "sgmil")
"""The others know position by themselves, and were run plain."""

# Median test AUROC in thousandths: at every level, or at 100% and 0%. Some are read off the authors' plots.
_PUBLISHED = {
    ("abmil", "none", 100): (906, 897, 916, 919, 903, 911, 905, 909, 911, 909),
    ("abmil", "sinusoidal", 100): (980, 967, 957, 954, 949, 928, 915, 915, 909, 904),
    ("clam-sb", "none", 100): (788, 802, 835, 795, 822, 788, 806, 813, 826, 809),
    ("clam-sb", "sinusoidal", 100): (950, 830),
    ("clam-mb", "none", 100): (739, 759, 737, 771, 757, 786, 735, 751, 759, 739),
    ("clam-mb", "sinusoidal", 100): (940, 830),
    ("dtfd", "none", 100): (807, 801, 803, 794, 804, 804, 812, 818, 810, 817),
    ("dtfd", "sinusoidal", 100): (950, 830),
    ("sgmil", "none", 100): (833, 826, 820, 832, 826, 823, 813, 831, 826, 831),
    ("sgmil", "sinusoidal", 100): (934, 910, 915, 874, 876, 880, 869, 858, 840, 878),
    ("transmil", "none", 100): (957, 619, 554, 527, 551, 548, 489, 527, 501, 476),
    ("nystrom", "none", 100): (981, 747, 654, 608, 570, 555, 554, 512, 527, 506),
    ("dasmil", "none", 100): (930, 642, 618, 630, 634, 563, 556, 659, 591, 698),
    ("abmil", "none", 1000): (994, 995),
    ("abmil", "sinusoidal", 1000): (999, 996),
    ("clam-sb", "none", 1000): (992, 996),
    ("clam-mb", "none", 1000): (989, 993),
    ("dtfd", "none", 1000): (993, 993),
    ("sgmil", "none", 1000): (973, 980),
    ("sgmil", "sinusoidal", 1000): (993, 983),
    ("transmil", "none", 1000): (990, 770),
    ("nystrom", "none", 1000): (994, 989),
    ("dasmil", "none", 1000): (993, 989),
}
_PUBLISHED_RELATIVE = {("abmil", "none", 100): 0.897, ("abmil", "sinusoidal", 100): 0.906}


def published(method: str, position: str, lists: int, level: int, relative: bool) -> float | None:
    if relative:
        return _PUBLISHED_RELATIVE.get((method, position, lists)) if level == RELATIVE_LEVEL else None
    values = _PUBLISHED.get((method, position, lists), ())
    by_level = dict(zip(LEVELS if len(values) > 2 else (100, 0), values, strict=False))
    return by_level[level] / 1000 if level in by_level else None


class PaperStopping(Stopping):
    """A tie with the best earns time, the first best epoch is kept, and there are at least twelve."""

    @property
    def is_done(self) -> bool:
        return len(self.history) >= 12 and super().is_done

    def _is_better(self, epoch: Epoch, best: Epoch) -> bool:
        return epoch.validation_auroc > best.validation_auroc

    def _earns_time(self, epoch: Epoch, best: Epoch) -> bool:
        return epoch.validation_auroc >= best.validation_auroc
