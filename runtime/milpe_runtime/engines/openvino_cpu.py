"""OpenVINO on the CPU."""

from functools import cache
from typing import Any

import openvino

from milpe_runtime.arrays import Floats, Mask, Pixels
from milpe_runtime.concurrency import Lender
from milpe_runtime.engines.cpu import Aggregator, CpuEngine, Extractor
from milpe_runtime.engines.protocol import AGGREGATOR_FILE, ModelFiles, Scores, Variant, extractor_file
from milpe_runtime.errors import EngineError


@cache
def _core() -> Any:
    return openvino.Core()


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
        size = instances or -1
        shapes = {"features": [-1, size, self._files.feature_width], "mask": [-1, size]}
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
            "ENABLE_CPU_PINNING": False,  # two processes would be pinned to the same cores
        }
        model = _core().read_model(self._files.folder / name)
        model.reshape(shapes)
        return _core().compile_model(model, "CPU", settings)


def probe(variant: Variant) -> str:
    if variant.precision == "bf16" and "BF16" not in _core().get_property("CPU", "OPTIMIZATION_CAPABILITIES"):
        raise EngineError("this CPU has no BF16 instructions; choose another precision")
    return f"OpenVINO {openvino.__version__.partition('-')[0]}"


def load(files: ModelFiles, variant: Variant, threads: int) -> OpenVinoEngine:
    return OpenVinoEngine(files, variant, threads)
