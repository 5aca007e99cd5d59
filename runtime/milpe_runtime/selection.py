"""Chooses how to run a bundle on this host."""

import logging
from contextlib import ExitStack
from dataclasses import replace

from milpe_runtime import engines
from milpe_runtime.bundle import Bundle, Check
from milpe_runtime.engines.protocol import Engine, Variant
from milpe_runtime.errors import EngineError
from milpe_runtime.known_answers import KnownAnswers
from milpe_runtime.names import AUTO

logger = logging.getLogger(__name__)


def allowed_variants(bundle: Bundle, engine: str = AUTO, precision: str = AUTO, device: str = AUTO) -> list[Variant]:
    """The variants that fit a request, best first: FP32 anywhere, a lower precision only where export verified it."""

    def is_allowed(variant: Variant) -> bool:
        # Importing torch takes seconds and a gigabyte, so it must be asked for or have proved itself at export.
        unasked_torch = variant.engine == "torch" != engine
        return bool(_check(bundle, variant)) or (variant.precision == "fp32" and not unasked_torch)

    def rank(variant: Variant) -> tuple[bool, float]:
        check = _check(bundle, variant)
        return variant.device == "cpu", (check.seconds or 0) if check else float("inf")

    allowed = sorted(filter(is_allowed, engines.variants(engine, precision, device)), key=rank)
    if not allowed:
        raise EngineError(
            f"{bundle.folder}: {precision} was not verified for this engine and device (verified: "
            f"{', '.join(map(str, bundle.verified))}); export again with --precision {precision}"
        )
    return allowed


def open_engine(
    bundle: Bundle, engine: str, precision: str, device: str, threads: int | None
) -> tuple[Engine, Variant]:
    """Load the best allowed variant that runs here and reproduces the bundle's known answers."""
    if engine == precision == AUTO and (device == AUTO or any(device.startswith(it.device) for it in _named(bundle))):
        engine, precision = bundle.engine, bundle.precision
    answers = KnownAnswers.load(bundle.folder)
    reasons: dict[str, Variant] = {}
    for variant in allowed_variants(bundle, engine, precision, device):
        try:
            with ExitStack() as on_failure:
                loaded = engines.load_engine(bundle.files, variant, threads)
                on_failure.callback(loaded.close)
                check = _check(bundle, variant)
                answers.check(loaded, check.known_answer_error if check else 0.0)
                on_failure.pop_all()
            return loaded, variant
        except EngineError as error:
            reasons.setdefault(str(error), variant)
            if engines.is_available(variant):
                logger.warning("%s is not used: %s", variant, error)
    raise EngineError(f"{bundle.folder}: cannot run " + "; nor ".join(f"{it}: {why}" for why, it in reasons.items()))


def _check(bundle: Bundle, variant: Variant) -> Check | None:
    return bundle.verified.get(replace(variant, device=variant.device_kind))


def _named(bundle: Bundle) -> list[Variant]:
    """The variants that fit what was asked for at export."""
    return engines.variants(bundle.engine, bundle.precision)
