"""Loads a model's plans onto the lanes of one GPU."""

from milpe_runtime.engines.cuda.api import describe_gpu, on_gpu
from milpe_runtime.engines.cuda.lane import CudaLane
from milpe_runtime.engines.gpu import LaneEngine
from milpe_runtime.engines.protocol import ModelFiles, Variant
from milpe_runtime.engines.trt.library import load_library
from milpe_runtime.engines.trt.plans import load_plan
from milpe_runtime.engines.trt.profiles import graphs
from milpe_runtime.engines.trt.program import TrtProgram


def probe(variant: Variant) -> str:
    return str(load_library())


def load(files: ModelFiles, variant: Variant, threads: int) -> LaneEngine:
    library, gpu = load_library(), variant.device_index
    with on_gpu(gpu):
        runtime = library.runtime()
        engines = {
            part: load_plan(library, files, graph, describe_gpu(gpu), runtime.deserialize_cuda_engine)
            for part, graph in graphs(files, variant).items()
        }

        def open_lane(profile: int) -> CudaLane:
            programs = {part: TrtProgram(library, runtime, engine, profile) for part, engine in engines.items()}
            return CudaLane(files, gpu, programs.get("extractor"), programs.get("aggregator"), use_graphs=True)

        return LaneEngine(files, open_lane, threads)
