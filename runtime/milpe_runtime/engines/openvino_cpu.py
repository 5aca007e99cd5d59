"""OpenVINO on the CPU."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
import openvino
import openvino.opset13 as ops

from milpe_runtime.arrays import Floats, Mask, Pixels
from milpe_runtime.bench.host import cpu_instructions
from milpe_runtime.concurrency import Lender
from milpe_runtime.engines.cpu import Aggregator, CpuEngine, Extractor
from milpe_runtime.engines.protocol import AGGREGATOR_FILE, ModelFiles, Scores, Variant, extractor_file
from milpe_runtime.errors import EngineError, MilpeError
from milpe_runtime.sealed import SealedFormat
from milpe_runtime.storage import cache_folder, json_digest, new_folder

_CACHED = SealedFormat("compiled", version=1, made_by="milpe predict", error=EngineError)
_BLOB_FILE = "model.blob"

# The bindings build their tables of NumPy types on first use, and deadlock if two threads make that use at once.
_FIRST_TENSOR = openvino.Tensor(np.zeros(1, np.uint8), shared_memory=True)
_FIRST_TENSOR.data.astype(_FIRST_TENSOR.element_type.to_dtype())


@cache
def _core() -> Any:
    core = openvino.Core()
    # Two processes would be pinned to the same cores. Models share thread pools, so none may be compiled with pinning.
    core.set_property("CPU", {"ENABLE_CPU_PINNING": False})
    return core


class OpenVinoEngine(CpuEngine):
    def _load_extractor(self, shape: tuple[int, ...]) -> tuple[Extractor, int]:
        streams = min(self._threads, 32)  # each holds its own activations
        shapes = {"patches": list(shape)}
        model = self._compile(extractor_file(self._variant), shapes, self._variant.precision, streams, self._threads)
        # Two requests to a stream, so that it never waits for Python to hand it the next patch.
        requests = Lender(model.create_infer_request() for _ in range(2 * streams))

        def extract(patches: Pixels) -> Floats:
            with requests.borrow() as request:
                request.start_async({0: patches}, share_inputs=True)
                request.wait()
                features: Floats = request.get_output_tensor().data.copy()
                return features

        return extract, 2 * streams

    def _load_aggregator(self, instances: int | None, threads: int) -> Aggregator:
        sizes = [1, instances] if instances else [-1, -1]
        shapes = {"features": [*sizes, self._files.feature_width], "mask": sizes}
        requests = Lender([self._compile(AGGREGATOR_FILE, shapes, "fp32", 1, threads).create_infer_request()])

        def aggregate(features: Floats, mask: Mask) -> Scores:
            with requests.borrow() as request:
                return Scores(*request.infer([features, mask], share_inputs=True).to_tuple())

        return aggregate

    def _compile(self, name: str, shapes: dict[str, list[int]], precision: str, streams: int, threads: int) -> Any:
        settings = {
            # Left alone, OpenVINO picks BF16 or FP16 by itself wherever the CPU has it.
            "INFERENCE_PRECISION_HINT": "bf16" if precision == "bf16" else "f32",
            "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0,
            "NUM_STREAMS": streams,
            "INFERENCE_NUM_THREADS": threads,
        }

        def compile_model() -> Any:
            model = _core().read_model(self._files.folder / name)
            model.reshape(shapes)
            return _core().compile_model(model, "CPU", settings)

        if name == AGGREGATOR_FILE or name not in self._files.checksums:  # quick to compile, or not yet in a bundle
            return compile_model()
        host = [openvino.__version__, _core().get_property("CPU", "FULL_DEVICE_NAME"), cpu_instructions()]
        return _cached(json_digest([self._files.checksums[name], shapes, settings, host]), compile_model, settings)


def _cached(key: str, compile_model: Callable[[], Any], settings: dict[str, Any]) -> Any:
    """A cache that is damaged, or cannot be written, only costs time."""
    with suppress(EngineError, OSError, RuntimeError):
        _CACHED.read(folder := cache_folder("openvino") / key[:24])
        return _core().import_model((folder / _BLOB_FILE).read_bytes(), "CPU", settings)
    compiled = compile_model()
    with suppress(MilpeError, OSError), new_folder(cache_folder("openvino") / key[:24], _CACHED.file, True) as draft:
        (draft / _BLOB_FILE).write_bytes(compiled.export_model().getvalue())
        _CACHED.write(draft, {}, [_BLOB_FILE])
    return compiled


def probe(variant: Variant) -> str:
    if variant.precision == "bf16" and "BF16" not in _core().get_property("CPU", "OPTIMIZATION_CAPABILITIES"):
        raise EngineError("this CPU has no BF16 instructions; choose another precision")
    if variant.precision == "int8" and _saturates():
        raise EngineError("this CPU has no VNNI instructions, so its 8-bit products saturate; choose another precision")
    return f"OpenVINO {openvino.__version__.partition('-')[0]}"


@cache
def _saturates() -> bool:
    """Tried rather than read from the CPU's flags: a sum of the largest products overflows 16 bits, or it does not."""
    channels, zero, top = 32, np.float32(0), np.float32(255)
    source = ops.parameter([1, channels, 4, 4], np.float32)
    weight = ops.convert(np.full((channels, channels, 1, 1), 127, np.int8), np.float32)
    quantised = ops.fake_quantize(source, zero, top, zero, top, 256)
    total = ops.convolution(quantised, ops.multiply(weight, np.float32(0.5)), [1, 1], [0, 0], [0, 0], [1, 1])
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
    result = _core().compile_model(openvino.Model([total], [source]), "CPU", settings)(np.full(source.shape, top))[0]
    return not np.allclose(result, channels * 255 * 127 / 2)


def load(files: ModelFiles, variant: Variant, threads: int) -> OpenVinoEngine:
    return OpenVinoEngine(files, variant, threads)
