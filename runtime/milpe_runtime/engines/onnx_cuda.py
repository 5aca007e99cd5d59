"""onnxruntime's CUDA provider, bound to milpe's own device buffers."""

import contextlib
import io
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import onnxruntime
from onnxruntime.datasets import get_example

from milpe_runtime.engines.cuda.lane import Binding, CudaLane
from milpe_runtime.engines.cuda.stream import Stream
from milpe_runtime.engines.gpu import LaneEngine, batch_shape
from milpe_runtime.engines.onnx_cpu import session_options
from milpe_runtime.engines.protocol import AGGREGATOR_FILE, ModelFiles, Variant, extractor_file
from milpe_runtime.errors import EngineError, first_line

_PROVIDER = "CUDAExecutionProvider"


class OnnxProgram:
    def __init__(self, session: Any, device_kind: str, device_index: int) -> None:
        self._session, self._device = session, (device_kind, device_index)
        self._binding = session.io_binding()

    def bind(self, inputs: Mapping[str, Binding], outputs: Mapping[str, Binding]) -> None:
        for bind, tensors in ((self._binding.bind_input, inputs), (self._binding.bind_output, outputs)):
            for name, tensor in tensors.items():
                bind(name, *self._device, tensor.dtype, tensor.shape, tensor.address)

    def enqueue(self, stream: Stream) -> None:
        stream.synchronise()  # onnxruntime computes on a stream of its own, and returns once that is done
        try:
            self._session.run_with_iobinding(self._binding)
        except RuntimeError as error:
            raise EngineError(f"onnxruntime failed: {first_line(error)}") from error

    def close(self) -> None:
        self._session = self._binding = None


def cuda_session(path: Path, gpu: int, **sizes: int) -> Any:
    """Left alone, onnxruntime moves to the CPU without a word where CUDA will not start."""
    _preload_libraries()
    # Its defaults lower FP32 to TF32, and pick convolutions by timing, so that results vary between processes.
    settings = {"device_id": gpu, "use_tf32": 0, "cudnn_conv_algo_search": "HEURISTIC"}
    options = session_options(1, **sizes)
    session = onnxruntime.InferenceSession(path, options, [(_PROVIDER, settings)], enable_fallback=False)
    if _PROVIDER not in session.get_providers():
        raise EngineError('onnxruntime cannot start CUDA; run: pip install "onnxruntime-gpu[cuda,cudnn]"')
    return session


@cache
def _preload_libraries() -> None:
    with contextlib.redirect_stdout(io.StringIO()):  # it prints its failures, and stdout is for results
        onnxruntime.preload_dlls()


@cache
def probe(variant: Variant) -> str:
    try:
        cuda_session(Path(get_example("sigmoid.onnx")), variant.device_index)
    except (RuntimeError, ValueError) as error:
        raise EngineError(f"onnxruntime cannot start CUDA: {first_line(error)}") from error
    return f"onnxruntime {onnxruntime.__version__}"


def load(files: ModelFiles, variant: Variant, threads: int) -> LaneEngine:
    gpu = variant.device_index
    path = files.folder / extractor_file(variant)
    sessions = [
        cuda_session(path, gpu, batch=batch_shape(files)[0]) if files.recipe else None,
        cuda_session(files.folder / AGGREGATOR_FILE, gpu) if files.outputs else None,
    ]

    def open_lane(_: int) -> CudaLane:
        extractor, aggregator = (session and OnnxProgram(session, "cuda", gpu) for session in sessions)
        return CudaLane(files, gpu, extractor, aggregator, use_graphs=False)

    return LaneEngine(files, open_lane, threads)
