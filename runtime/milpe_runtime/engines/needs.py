"""What an engine needs of the host, checked before it is started. Each error says how to mend the lack."""

from importlib import metadata

from milpe_runtime.engines.protocol import Variant
from milpe_runtime.engines.trt.library import load_library
from milpe_runtime.errors import EngineError


def gpu(variant: Variant) -> None:
    try:
        from milpe_runtime.engines.cuda.api import require_gpu
    except ImportError:
        raise EngineError('cuda-bindings is not installed; run: pip install "cuda-bindings>=13,<14"') from None
    require_gpu(variant.device_index)


def onnxruntime_for_gpus(variant: Variant) -> None:
    builds = [name for name in ("onnxruntime", "onnxruntime-gpu") if any(metadata.distributions(name=name))]
    fix = f"pip uninstall -y {' '.join(builds)} && " * bool(builds) + 'pip install "onnxruntime-gpu[cuda,cudnn]"'
    if len(builds) == 2:
        raise EngineError(f"both onnxruntime builds are installed, and they overwrite each other; run: {fix}")
    if builds != ["onnxruntime-gpu"]:
        raise EngineError(f"the GPU build of onnxruntime is not installed; run: {fix}")


def tensorrt(variant: Variant) -> None:
    load_library()
