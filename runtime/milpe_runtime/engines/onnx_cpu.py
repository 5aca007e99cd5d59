"""onnxruntime on the CPU."""

from pathlib import Path
from typing import Any

import onnxruntime

from milpe_runtime.engines.cpu import Aggregator, CpuEngine, Extractor
from milpe_runtime.engines.protocol import AGGREGATOR_FILE, ModelFiles, Scores, Variant, extractor_file


def session_options(threads: int, **sizes: int | None) -> Any:
    """Options that fix the named dynamic axes."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or idle threads take cores from other work
    for axis, size in sizes.items():
        if size:
            options.add_free_dimension_override_by_name(axis, size)
    return options


def cpu_session(path: Path, threads: int, **sizes: int | None) -> Any:
    return onnxruntime.InferenceSession(path, session_options(threads, **sizes), ["CPUExecutionProvider"])


class OnnxEngine(CpuEngine):
    def _load_extractor(self, shape: tuple[int, ...]) -> tuple[Extractor, int]:
        session = cpu_session(self._files.folder / extractor_file(self._variant), 1, batch=shape[0])
        return (lambda patches: session.run(None, {"patches": patches})[0]), self._threads

    def _load_aggregator(self, instances: int | None, threads: int) -> Aggregator:
        session = cpu_session(self._files.folder / AGGREGATOR_FILE, threads, batch=instances and 1, instances=instances)
        return lambda features, mask: Scores(*session.run(None, {"features": features, "mask": mask}))


def probe(variant: Variant) -> str:
    return f"onnxruntime {onnxruntime.__version__}"


def load(files: ModelFiles, variant: Variant, threads: int) -> OnnxEngine:
    return OnnxEngine(files, variant, threads)
