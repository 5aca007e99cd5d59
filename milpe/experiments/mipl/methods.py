"""Each method of the benchmark, from a partly labelled set to scores for its test bags."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from milpe.data.bags import Bags
from milpe.data.labels import Task
from milpe.data.manifest import Manifest
from milpe.experiments.mipl import objectives
from milpe.experiments.mipl.aggd import aggd_scores
from milpe.models.flat_images import SIDE
from milpe.settings import FLAT_IMAGES, Settings
from milpe.training.fitting import fit_model
from milpe.training.objectives import Objective
from milpe.training.preparation import Prepared
from milpe_runtime.arrays import Floats

Method: TypeAlias = Callable[[Manifest, list[Floats], dict[str, Any]], Floats]
"""The last argument holds settings that override the method's own."""

_REDUCTIONS: dict[str, Callable[[Floats], Any]] = {
    "mean": lambda bag: bag.mean(0),
    "maxmin": lambda bag: np.concatenate([bag.max(0), bag.min(0)]),
}
_RULES = {
    "proden": objectives.Proden,
    "rc": objectives.RiskConsistent,
    "lws": objectives.LeveragedWeights,
    "cavl": objectives.ClassActivation,
}
# The work of the authors' schedules, on this code: their epochs, batches and draws, in FP32 and with no warping.
_AS_PUBLISHED = {"augment": False, "precision": "fp32"}
PUBLISHED_SCHEDULES: dict[str, dict[str, Any]] = {
    "fastmipl": _AS_PUBLISHED | {"epochs": 200, "batch_size": 10**6, "model_options": {"draws": 40}},
    "demipl": _AS_PUBLISHED | {"epochs": 100, "batch_size": 1, "learning_rate": 3e-4},
    "elimipl": _AS_PUBLISHED | {"epochs": 100, "batch_size": 1, "learning_rate": 3e-4},
}


def _trained(
    data: Manifest, bags: list[Floats], overrides: dict[str, Any], objective: type[Objective] | None = None, **own: Any
) -> Floats:
    extractor = FLAT_IMAGES if bags[0].shape[1] == SIDE**2 else "none"
    settings = replace(Settings(extractor=extractor, position="none"), **own | overrides)
    fitted = fit_model(settings, Prepared(data, Bags.of(bags)), objective=objective)
    return np.stack([scores for scores, _ in fitted.scores("test")])


def _linear(reduction: str, rule: str, data: Manifest, bags: list[Floats], overrides: dict[str, Any]) -> Floats:
    """ABMIL on a bag of one instance is a linear classifier."""
    reduced = [_REDUCTIONS[reduction](bag)[None] for bag in bags]
    own: dict[str, Any] = {
        "extractor": "none",
        "trunk": 0,
        "model_options": {"hidden": 1},
        "epochs": 100,
        "batch_size": 256,
        "learning_rate": 1e-3,
    }
    return _trained(data, reduced, overrides, _RULES[rule], **own)


def _graph_based(reduction: str, data: Manifest, bags: list[Floats], overrides: dict[str, Any]) -> Floats:
    reduced, train = np.stack([_REDUCTIONS[reduction](bag) for bag in bags]), data.rows_in("train")
    return aggd_scores(reduced[train], data.given[train], reduced[data.rows_in("test")])


def _one_against_the_rest(data: Manifest, bags: list[Floats], overrides: dict[str, Any], **own: Any) -> Floats:
    """Of a bag's copies, one for each candidate, the share that is positive is that model's target."""
    shares = data.given / data.given.sum(1, keepdims=True)
    binary = (replace(data, task=Task("binary", ["a"], []), targets=it[:, None], candidates=None) for it in shares.T)
    own = {"epochs": 15, "anneal": True, "batch_size": 16} | own
    return np.concatenate([_trained(it, bags, overrides, **own) for it in binary], 1)


METHODS: dict[str, Method] = {
    **{name: partial(_trained, model=name) for name in ("fastmipl", "demipl", "elimipl")},
    **{f"{rule}-{kind}": partial(_linear, kind, rule) for rule in _RULES for kind in _REDUCTIONS},
    **{f"pl-aggd-{kind}": partial(_graph_based, kind) for kind in _REDUCTIONS},
    "attention": partial(_one_against_the_rest, model_options={"gated": False}),
    "gated-attention": _one_against_the_rest,
    "loss-attention": partial(_trained, objective=objectives.Copies, model="loss-attention"),
    "mivae": partial(_one_against_the_rest, model="mivae", extractor="none", learning_rate=5e-4),
}
