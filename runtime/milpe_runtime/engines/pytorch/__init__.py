"""The rewritten model in PyTorch: compiled and channels-last, and on a GPU replayed as CUDA graphs."""

import torch

from milpe_runtime.engines.gpu import LANES, LaneEngine
from milpe_runtime.engines.protocol import ModelFiles, Variant
from milpe_runtime.engines.pytorch.graph_file import load_graph
from milpe_runtime.engines.pytorch.lane import TorchLane
from milpe_runtime.errors import EngineError


def probe(variant: Variant) -> str:
    if variant.device_kind == "cuda":
        if not torch.version.cuda:
            raise EngineError(f"PyTorch {torch.__version__} has no CUDA; run: pip install --force-reinstall torch")
        if variant.device_index >= torch.cuda.device_count():
            raise EngineError(f"PyTorch finds no {variant.device}; install an NVIDIA driver, and check nvidia-smi")
    return f"PyTorch {torch.__version__}"


def load(files: ModelFiles, variant: Variant, threads: int) -> LaneEngine:
    on_gpu = variant.device_kind == "cuda"
    device = torch.device("cuda", variant.device_index) if on_gpu else torch.device("cpu")
    if not on_gpu:
        torch.set_num_threads(min(threads, torch.get_num_threads()))
    extractor = aggregator = None
    if files.recipe:
        dtype = torch.float16 if variant.precision == "fp16" else torch.float32
        extractor = torch.compile(load_graph(files.folder, "extractor", device, dtype), dynamic=False)
    if files.outputs:
        aggregator = load_graph(files.folder, "aggregator", device, torch.float32)
    return LaneEngine(files, lambda _: TorchLane(files, device, extractor, aggregator), threads, LANES if on_gpu else 1)
