"""Decides which variants an export tries, and tries them."""

import logging
import statistics
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import numpy as np

from milpe_export.model import Model
from milpe_export.verification import FidelityError, Validation, Verifier, faults
from milpe_runtime import engines
from milpe_runtime.arrays import pad_bags
from milpe_runtime.bench.timing import time_interleaved
from milpe_runtime.bundle import Check
from milpe_runtime.concurrency import usable_cores
from milpe_runtime.engines.onnx_cpu import cpu_session
from milpe_runtime.engines.protocol import Engine, Variant, extractor_file
from milpe_runtime.errors import MilpeError
from milpe_runtime.names import AUTO

logger = logging.getLogger(__name__)

# The ONNX files are every bundle's portable form, so they are verified whatever else is asked for.
_PORTABLE = Variant("onnx")


def plan(model: Model, engine: str, precision: str) -> list[Variant]:
    """The variants that fit the request and this host. Raises before any long work if there are none."""
    if not model.recipe and precision not in (AUTO, "fp32"):
        raise MilpeError(f"this model takes ready features, and an aggregator always runs in fp32, not {precision}")
    return engines.runnable(engines.variants(engine, precision if model.recipe else "fp32"))


class Trials:
    def __init__(self, model: Model, validation: Validation, folder: Path) -> None:
        self._model, self._files = model, model.files(folder)
        self._verifier = Verifier(model, validation)
        self._verifier.known_answers.save(folder)
        self._checks: list[Check] = []

    def run(self, wanted: Sequence[Variant]) -> list[Check]:
        if self._model.recipe:
            session = cpu_session(self._files.folder / extractor_file("fp32"), usable_cores())
            self._verifier.require_dynamic_batch(lambda patches: session.run(None, {"patches": patches})[0])
        self._try(_PORTABLE)
        self._require_one_of([_PORTABLE])
        for variant in sorted(wanted, key=lambda variant: variant.precision != "fp32"):
            if variant != _PORTABLE:
                self._try(variant)
        self._require_one_of(wanted)
        return self._checks

    def _try(self, variant: Variant) -> None:
        if variant.precision != "fp32" and not self._verifier.is_complete:
            exact = [check for check in self._checks if check.passed and check.variant.precision == "fp32"]
            fastest = min(exact, key=lambda check: check.seconds or np.inf).variant
            with closing(engines.load_engine(self._files, fastest)) as engine:
                self._verifier.complete(engine)
        with closing(engines.load_engine(self._files, variant)) as engine:
            fidelity = self._verifier.measure(engine, variant)
            error = float(np.nan_to_num(self._verifier.known_answers.feature_error(engine), nan=1))
            broken = faults(variant.precision, fidelity)
            self._checks.append(Check(variant, not broken, fidelity, error, self._seconds(engine)))
        logger.info("%s: %s", variant, "; ".join(broken) or "passed")

    def _seconds(self, engine: Engine) -> float:
        answers, recipe = self._verifier.known_answers, self._model.recipe
        if recipe:
            image = np.resize(answers.patches, (recipe.instances, *recipe.patch_shape))
            timings = time_interleaved({0: lambda: engine.score([image])}, rounds=3, warm_up=False)
        else:
            timings = time_interleaved({0: lambda: engine.aggregate(*pad_bags([answers.bag]))}, rounds=3)
        return statistics.median(timings[0])

    def _require_one_of(self, variants: Sequence[Variant]) -> None:
        tried = [check for check in self._checks if check.variant in variants]
        if not any(check.passed for check in tried):
            details = "; ".join(f"{it.variant}: {', '.join(faults(it.variant.precision, it.fidelity))}" for it in tried)
            raise FidelityError(f"no bundle was written, as the answers would change ({details})")
