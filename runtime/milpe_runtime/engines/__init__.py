"""The engines. Each is a module with `probe` and `load`, imported only once it is chosen."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from milpe_runtime.concurrency import usable_cores
from milpe_runtime.engines import needs
from milpe_runtime.engines.protocol import Engine, ModelFiles, Variant
from milpe_runtime.errors import EngineError, MilpeError, first_line, require_choice, require_device
from milpe_runtime.names import AUTO, ENGINES, PRECISIONS


@dataclass(frozen=True)
class _Backend:
    module: str
    precisions: tuple[str, ...]
    package: str
    needs: tuple[Callable[[Variant], None], ...] = ()


# Likeliest to be fastest first, both here and among each one's precisions.
_BACKENDS = {
    ("trt", "cuda"): _Backend("trt.engine", ("fp16", "int8", "fp32"), "cuda-bindings", (needs.gpu, needs.tensorrt)),
    ("torch", "cuda"): _Backend("pytorch", ("fp16", "fp32"), "torch"),
    ("onnx", "cuda"): _Backend(
        "onnx_cuda", ("fp16", "fp32"), "onnxruntime-gpu", (needs.gpu, needs.onnxruntime_for_gpus)
    ),
    ("openvino", "cpu"): _Backend("openvino_cpu", ("int8", "bf16", "fp32"), "openvino"),
    ("onnx", "cpu"): _Backend("onnx_cpu", ("fp32",), "onnxruntime"),
    ("torch", "cpu"): _Backend("pytorch", ("fp32",), "torch"),
}


def variants(engine: str = AUTO, precision: str = AUTO, device: str = AUTO) -> list[Variant]:
    """Every variant that fits a request, whether or not this host can run it."""
    require_choice("engine", engine, (AUTO, *ENGINES))
    require_choice("precision", precision, (AUTO, *PRECISIONS))
    require_device(device)
    found = [
        Variant(name, offered, kind if device == AUTO else device)
        for (name, kind), backend in _BACKENDS.items()
        for offered in backend.precisions
        if engine in (AUTO, name) and precision in (AUTO, offered) and device.partition(":")[0] in (AUTO, kind)
    ]
    if not found:
        offers = "; ".join(f"{name} on {kind}: {', '.join(it.precisions)}" for (name, kind), it in _BACKENDS.items())
        raise EngineError(f"no engine fits engine={engine}, precision={precision}, device={device} ({offers})")
    return found


def probe(variant: Variant) -> str:
    """The library that would run this variant here. The error says why none would, and how to fix that."""
    for need in _backend(variant).needs:
        need(variant)
    library: str = _module(variant).probe(variant)
    return library


def obstacles(variant: Variant) -> list[str]:
    """Every reason why this host cannot run a variant, where `probe` stops at the first."""
    found = []
    for check in (*_backend(variant).needs, probe):
        try:
            check(variant)
        except EngineError as error:
            found.append(str(error))
    return list(dict.fromkeys(found))


def is_available(variant: Variant) -> bool:
    try:
        probe(variant)
    except EngineError:
        return False
    return True


def runnable(candidates: Sequence[Variant]) -> list[Variant]:
    """Those that this host can run. If there are none, the error says why the first cannot."""
    found = list(filter(is_available, candidates))
    if not found:
        try:
            probe(candidates[0])
        except EngineError as error:
            raise EngineError(f"cannot run {candidates[0]}: {error}") from error
    return found


def load_engine(files: ModelFiles, variant: Variant, threads: int | None = None) -> Engine:
    if threads is not None and threads < 1:
        raise MilpeError(f"threads must be at least 1, not {threads}")
    probe(variant)
    try:
        engine: Engine = _module(variant).load(files, variant, min(threads or usable_cores(), usable_cores()))
    except MilpeError:
        raise
    except Exception as error:  # each library has its own types
        raise EngineError(f"cannot load the model: {first_line(error)}") from error
    return engine


def _backend(variant: Variant) -> _Backend:
    return _BACKENDS[variant.engine, variant.device_kind]


def _module(variant: Variant) -> Any:
    backend = _backend(variant)
    try:
        return import_module(f"{__name__}.{backend.module}")
    except ImportError as error:
        raise EngineError(f"{first_line(error)}; run: pip install {backend.package}") from error
