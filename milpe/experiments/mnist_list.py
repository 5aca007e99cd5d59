"""`milpe reproduce mnist-list`, `ablation` and `relative`."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np

from milpe.data.bags import Bags
from milpe.data.labels import Task
from milpe.data.manifest import Manifest
from milpe.data.mnist_list import LENGTH, SIDE, mnist_list, read_mnist
from milpe.evaluation.localisation import position_dependence
from milpe.evaluation.metrics import bootstrap_auroc, quartiles
from milpe.experiments import position_paper as paper
from milpe.experiments.store import Outcome, run_trials
from milpe.models import AGGREGATORS, POSITIONS
from milpe.reports.reproduction import write_mnist_list_report
from milpe.settings import MNIST, Settings
from milpe.training.fitting import fit_model
from milpe.training.preparation import Prepared, recipe_for
from milpe.training.stopping import Stopping
from milpe_runtime.errors import MilpeError, require_choice
from milpe_runtime.names import AUTO
from milpe_runtime.storage import PathLike

# Each experiment's methods, numbers of lists, levels of G_D and seeds.
_EXPERIMENTS = {
    "mnist-list": ((*paper.WRAPPED, "transmil", "dasmil"), (100,), (100, 0), 10),
    "ablation": (("transmil", "nystrom", "exact+ppeg", "exact"), (1000,), (100, 0), 5),
    "relative": (("abmil",), (100,), (paper.RELATIVE_LEVEL,), 10),
}


@dataclass(frozen=True)
class Trial:
    data: Path
    recipe: str
    batch_size: int | None
    relative: bool
    method: str
    position: str
    lists: int
    level: int
    seed: int = 0

    def settings(self) -> Settings:
        model, trunk, options, when_wrapped = paper.METHODS[self.method]
        settings = Settings(model=model, model_options=options | (when_wrapped if self.position != "none" else {}))
        settings = replace(settings, extractor=MNIST, grid=(1, LENGTH), patch=SIDE, channels=1, position=self.position)
        if self.recipe == "paper":
            settings = replace(settings, trunk=trunk, **paper.PROTOCOL)
        return replace(settings, seed=self.seed, batch_size=self.batch_size or settings.batch_size)


def reproduce_mnist_list(
    experiment: str,
    data: PathLike,
    output: PathLike,
    *,
    methods: Sequence[str] = (),
    positions: Sequence[str] = (),
    lists: Sequence[int] = (),
    levels: Sequence[int] = (),
    seeds: int | None = None,
    recipe: str = "paper",
    batch_size: int | None = None,
    workers: int | None = None,
    ray: str | None = None,
) -> dict[str, Any]:
    """Run whatever `output` does not yet hold, and write the report there. The `recipe` is "paper" or "milpe"."""
    require_choice("experiment", experiment, _EXPERIMENTS)
    require_choice("recipe", recipe, ("paper", "milpe"))
    usual = _EXPERIMENTS[experiment]
    methods, lists, levels = methods or usual[0], lists or usual[1], levels or usual[2]
    count = usual[3] if seeds is None else seeds
    for what, values, choices in (
        ("method", methods, paper.METHODS),
        ("position", positions, (AUTO, *POSITIONS)),
        ("G_D level", levels, paper.LEVELS),
    ):
        for value in values:
            require_choice(what, str(value), list(map(str, choices)))
    if not (min(lists) >= 2 and max(lists) <= 10_000 and count >= 1):
        raise MilpeError("an experiment takes 2 to 10,000 lists, and at least 1 seed")
    digest = hashlib.sha256(b"".join(array.tobytes() for pool in read_mnist(Path(data)) for array in pool)).hexdigest()

    cells = [
        Trial(Path(data).absolute(), recipe, batch_size, experiment == "relative", method, position, size, level)
        for size, method in product(lists, methods)
        for position in positions or (("none", "sinusoidal") if method in paper.WRAPPED else ("none",))
        for level in levels
    ]
    runs = {cell: [replace(_equivalent(cell), seed=seed) for seed in range(count)] for cell in cells}
    outcomes = run_trials(_run, (it for own in runs.values() for it in own), Path(output), digest, workers, ray)
    rows = [_row(cell, [outcomes[it] for it in own]) for cell, own in runs.items()]
    report = {"experiment": experiment, "recipe": recipe, "batch_size": batch_size, "seeds": count, "rows": rows}
    write_mnist_list_report(Path(output), report)
    return report


def _equivalent(trial: Trial) -> Trial:
    """The levels differ in order alone, so a model that ignores order is trained once for all of them."""
    ignores_order = trial.position == "none" and resolve_name(AGGREGATORS[trial.settings().model]).order_free
    return replace(trial, level=100) if ignores_order else trial


def _lists(trial: Trial) -> Any:
    return mnist_list(trial.data, trial.lists, paper.LEVELS.index(trial.level) + 1, trial.relative)


def _run(trial: Trial) -> Outcome:
    splits, settings = _lists(trial), trial.settings()
    targets = np.concatenate([it.instance_labels.any(1, keepdims=True) for it in splits.values()]).astype(np.float32)
    names = [name for name, it in splits.items() for _ in it.digits]
    data = Manifest.in_memory(Task("binary", ["nine"], ["nine"]), targets, names)
    prepared = Prepared(data, Bags.of([bag for it in splits.values() for bag in it.images]), recipe_for(settings))
    fitted = fit_model(settings, prepared, paper.PaperStopping if trial.recipe == "paper" else Stopping)
    test = data.select(data.rows_in("test"))
    resampled = bootstrap_auroc(test.targets, np.stack([it for it, _ in fitted.scores("test")]), test.patients)
    curve = [[epoch.seconds, epoch.validation_auroc] for epoch in fitted.history]
    return {"auroc": float(np.median(resampled)), "position": fitted.settings.position, "validation": curve}


def _row(cell: Trial, outcomes: Sequence[Outcome]) -> dict[str, Any]:
    about = {name: getattr(cell, name) for name in ("method", "position", "lists", "level")}
    wrapped = "sinusoidal" if cell.position != "none" else "none"
    goal = paper.published(cell.method, wrapped, cell.lists, cell.level, cell.relative)
    reached = [
        next((seconds for seconds, area in it["validation"] if goal and area >= goal), np.inf) for it in outcomes
    ]
    return about | {
        "g_d": position_dependence(_lists(cell)["train"].instance_labels),
        "quartiles": quartiles([it["auroc"] for it in outcomes]),
        "published": goal,
        "seconds": float(np.median([it["validation"][-1][0] for it in outcomes])),
        "seconds_to_published": float(middle) if np.isfinite(middle := np.median(reached)) else None,
    }
