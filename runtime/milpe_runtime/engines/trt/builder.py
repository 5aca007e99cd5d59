"""Builds one ONNX file into a TensorRT plan. Precision comes from the file's own types."""

import re
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

from milpe_runtime.engines.gpu import LANES
from milpe_runtime.engines.trt.library import Library
from milpe_runtime.engines.trt.profiles import Shapes
from milpe_runtime.errors import EngineError
from milpe_runtime.storage import cache_folder, json_digest, new_file

OnProgress: TypeAlias = Callable[[str, int, int], None]
"""Called with the builder's phase, the steps done and the steps in all."""


def build_plan(
    library: Library, path: Path, inputs: Mapping[str, Shapes], gpu: str | None, on_progress: OnProgress | None = None
) -> bytes:
    """For the current device, which `gpu` describes. With None, TensorRT-RTX builds for all its default targets."""
    trt, require = library.api, library.require
    library.errors.clear()
    builder = trt.Builder(library.log)
    network = require(builder.create_network(0), "create a network")
    parser = trt.OnnxParser(network, library.log)
    if not parser.parse_from_file(str(path)):
        raise EngineError(f"{path.name}: {library.name} cannot read {_first_fault(parser)}; choose another engine")

    config = require(builder.create_builder_config(), "configure the build")
    config.clear_flag(trt.BuilderFlag.TF32)
    if library.is_rtx and gpu:
        config.num_compute_capabilities = 1
        require(config.set_compute_capability(trt.ComputeCapability.CURRENT, 0), f"target the {gpu}")
    for _ in range(LANES):  # contexts that run at once each need a profile
        profile = builder.create_optimization_profile()
        for name, shapes in inputs.items():
            profile.set_shape(name, *shapes)
        require(config.add_optimization_profile(profile) >= 0, "take the input shapes")
    monitor = _monitor(trt, on_progress or (lambda *_: None))
    config.progress_monitor = monitor

    with _timing_cache(library, config, gpu):
        return bytes(require(builder.build_serialized_network(network, config), f"build {path.name}"))


def _first_fault(parser: Any) -> str:
    if not parser.num_errors:
        return "this file as ONNX"
    error = parser.get_error(0)
    cause = re.sub(r"^Assertion failed: .*?: | *\n.*", "", error.desc().strip(), flags=re.DOTALL).rstrip(".")
    if error.node() < 0:
        return f"this file ({cause})"
    cause = "it has no such operator" if "Plugin not found" in error.desc() else cause
    return f"the {error.node_operator()} node {error.node_name()!r} ({cause})"


@contextmanager
def _timing_cache(library: Library, config: Any, gpu: str | None) -> Iterator[None]:
    """Kernel timings are kept, so that the next build is quick and picks the same kernels."""
    if library.is_rtx:  # it times nothing while it builds
        yield
        return
    path = cache_folder("trt") / f"{json_digest([str(library), gpu])[:24]}.timings"
    timings = config.create_timing_cache(path.read_bytes() if path.exists() else b"")
    if timings is None or not config.set_timing_cache(timings, False):
        library.errors.clear()
        timings = config.create_timing_cache(b"")
        library.require(config.set_timing_cache(timings, False), "start a timing cache")
    yield
    with new_file(path) as draft:
        draft.write_bytes(bytes(config.get_timing_cache().serialize()))


def _monitor(trt: Any, on_progress: OnProgress) -> Any:
    lock = threading.Lock()  # the builder calls from several threads
    steps: dict[str, int] = {}

    class Monitor(trt.IProgressMonitor):  # type: ignore[misc]
        def phase_start(self, phase_name: str, parent_phase: str | None, num_steps: int) -> None:
            with lock:
                steps[phase_name] = num_steps
                on_progress(phase_name, 0, num_steps)

        def step_complete(self, phase_name: str, step: int) -> bool:
            try:
                with lock:
                    on_progress(phase_name, step + 1, steps[phase_name])
            except KeyboardInterrupt:
                return False  # cancels the build
            return True

        def phase_finish(self, phase_name: str) -> None:
            pass

    return Monitor()
