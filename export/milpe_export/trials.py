"""Decides which variants an export tries, and tries them."""

import logging
import shutil
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from milpe_export import tensorrt
from milpe_export.graphs import write_half_extractor
from milpe_export.int8.search import Int8Forms, calibration_patches
from milpe_export.model import Model
from milpe_export.verification import FidelityError, Validation, Verifier, faults
from milpe_runtime import __version__, engines
from milpe_runtime.arrays import Floats, Pixels, pad_bags
from milpe_runtime.bench.timing import time_interleaved
from milpe_runtime.bundle import Check
from milpe_runtime.concurrency import usable_cores
from milpe_runtime.engines.onnx_cpu import cpu_session
from milpe_runtime.engines.protocol import AGGREGATOR_FILE, EXTRACTOR_FILE, Engine, Variant, extractor_file
from milpe_runtime.errors import EngineError, MilpeError
from milpe_runtime.names import AUTO, PRECISIONS
from milpe_runtime.storage import json_digest

logger = logging.getLogger(__name__)

# The ONNX files are every bundle's portable form, so they are verified whatever else is asked for.
_PORTABLE = Variant("onnx")


def plan(model: Model, engine: str, precision: str) -> list[Variant]:
    """The variants that fit the request and this host. Raises before any long work if there are none."""
    if not model.recipe and precision not in (AUTO, "fp32"):
        raise MilpeError(f"this model takes ready features, and an aggregator always runs in fp32, not {precision}")
    fitting = engines.variants(engine, precision if model.recipe else "fp32")
    if engine == "trt":
        tensorrt.require_builder(fitting[0])
        # Without a GPU, nothing says that INT8 would be faster.
        return [it for it in fitting if it.precision != "int8" or precision == "int8" or engines.is_available(it)]
    # On a CPU the torch engine is never the fastest, and compiling it takes minutes.
    return engines.runnable([it for it in fitting if it != Variant("torch") or engine == "torch"])


class Trials:
    def __init__(self, model: Model, validation: Validation, folder: Path) -> None:
        self._model, self._files, self._calibration = model, model.files(folder), validation.calibration
        self._verifier = Verifier(model, validation)
        self._verifier.known_answers.save(folder)
        self._checks: dict[Variant, Check] = {}
        self._faults: dict[Variant, str] = {}
        self._made: dict[Variant, list[Path]] = defaultdict(list)

    def run(self, wanted: Sequence[Variant]) -> list[Check]:
        if self._model.recipe:
            session = cpu_session(self._files.folder / EXTRACTOR_FILE, usable_cores())
            self._verifier.require_dynamic_batch(lambda patches: session.run(None, {"patches": patches})[0])
        self._try(_PORTABLE, wanted)
        self._require_one_of([_PORTABLE])
        for variant in sorted(wanted, key=lambda variant: PRECISIONS.index(variant.precision)):
            if variant != _PORTABLE:
                self._try(variant, wanted)
        self._require_one_of(wanted)
        self._remove_unused()
        return list(self._checks.values())

    def _try(self, variant: Variant, wanted: Sequence[Variant]) -> None:
        passed = [self._checks[it] for it in wanted if it.device == variant.device and self._faults.get(it) == ""]
        to_beat = min((check.seconds or np.inf for check in passed), default=np.inf)
        try:
            for share in self._attempts(variant):
                check = self._check(variant, to_beat if share else np.inf)
                self._checks[variant] = replace(check, int8_share=share)
                self._faults[variant] = ", ".join(faults(variant.precision, check.fidelity))
                verdict = "passed" if check.seconds else "built and simulated, but unverified: this host cannot run it"
                part = f", for {share:.0%} of the arithmetic" if share else ""
                logger.info("%s%s: %s", variant, part, self._faults[variant] or verdict)
                if check.passed:
                    break
        except EngineError as error:
            self._faults[variant] = str(error)
            logger.info("%s: %s", variant, error)

    def _attempts(self, variant: Variant) -> Iterator[float | None]:
        """Make the variant's files. INT8 has several forms to offer, and yields the share that each quantises."""
        path = self._files.folder / extractor_file(variant)
        shares: Iterable[float | None] = [None]
        if path.name != EXTRACTOR_FILE and variant.engine != "torch":
            self._made[variant].append(path)
            if variant.precision == "int8":
                shares = self._int8.attempts(path, variant.engine == "trt", partial(self._extract_on_cpu, variant))
            else:
                write_half_extractor(self._files.folder, variant)
        for share in shares:
            built = tensorrt.build_engines(self._files, variant) if variant.engine == "trt" else {}
            self._made[variant] += built.values()
            yield share
            if share and built:  # the caller is back for another INT8 form, so this one failed
                shutil.rmtree(built["extractor"])

    @cached_property
    def _int8(self) -> Int8Forms:
        if not (self._model.recipe and self._calibration):
            raise EngineError("INT8 needs training images to calibrate on")
        return Int8Forms(
            self._files.folder / EXTRACTOR_FILE, calibration_patches(self._model.recipe, self._calibration)
        )

    def _extract_on_cpu(self, variant: Variant, patches: Pixels) -> Floats:
        with self._open(variant) if variant.device == "cpu" else tensorrt.simulated(self._files, variant) as engine:
            return engine.extract(patches)

    def _check(self, variant: Variant, seconds_to_beat: float) -> Check:
        runs_here = engines.is_available(variant)
        # Simulation is slow, and FP16's rounding is far inside the limits unless it overflows.
        is_brief = variant.precision == "fp32" or (variant.precision == "fp16" and not runs_here)
        if not (is_brief or self._verifier.is_complete):
            exact = [check for check in self._checks.values() if check.passed and check.variant.precision == "fp32"]
            with self._open(min(exact, key=lambda check: check.seconds or np.inf).variant) as engine:
                graphs = [self._files.digest(name) for name in (EXTRACTOR_FILE, AGGREGATOR_FILE)]
                self._verifier.complete(engine, json_digest([__version__, repr(self._model.recipe), graphs]))
        with self._open(variant) if runs_here else tensorrt.simulated(self._files, variant) as engine:
            error = float(np.nan_to_num(self._verifier.known_answers.feature_error(engine), nan=1))
            seconds = self._seconds(engine) if runs_here else None
            if seconds and seconds > seconds_to_beat:
                raise EngineError("it is not kept, as it is slower than one that has passed")
            fidelity = self._verifier.measure(engine, variant, is_brief)
        return Check(variant, not faults(variant.precision, fidelity), fidelity, error, seconds)

    def _open(self, variant: Variant) -> AbstractContextManager[Engine]:
        return closing(engines.load_engine(self._files, variant))

    def _seconds(self, engine: Engine) -> float:
        answers, recipe = self._verifier.known_answers, self._model.recipe
        if recipe:
            image = np.resize(answers.patches, (recipe.instances, *recipe.patch_shape))
            timings = time_interleaved({0: lambda: engine.score([image])}, rounds=2, warm_up=False)
        else:
            timings = time_interleaved({0: lambda: engine.aggregate(*pad_bags([answers.bag]))}, rounds=3)
        return statistics.median(timings[0])

    def _require_one_of(self, variants: Sequence[Variant]) -> None:
        if all(self._faults[variant] for variant in variants):
            details = "; ".join(f"{variant}: {self._faults[variant]}" for variant in variants)
            raise FidelityError(f"no bundle was written, as nothing asked for keeps the answers ({details})")

    def _remove_unused(self) -> None:
        kept = {path for variant, paths in self._made.items() if not self._faults[variant] for path in paths}
        for path in {path for paths in self._made.values() for path in paths} - kept:
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)
