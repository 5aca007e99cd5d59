"""The CUDA runtime, with every return code checked."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from cuda.bindings import runtime

from milpe_runtime.errors import EngineError

_NO_DRIVER = "no NVIDIA driver for CUDA 13 was found; install driver 580 or newer (in Docker, also pass --gpus all)"


def call(function: str, *arguments: Any) -> Any:
    """The function's result, or a list where it has several."""
    status, *results = getattr(runtime, function)(*arguments)
    if status != runtime.cudaError_t.cudaSuccess:
        runtime.cudaGetLastError()  # or the next library to look would take the error for its own
        raise EngineError(f"{function} failed with {status.name}")
    return results[0] if len(results) == 1 else results


def require_gpu(index: int) -> None:
    """Call this before any other CUDA library: without a driver, TensorRT's runtime crashes the process."""
    try:
        status, count = runtime.cudaGetDeviceCount()
    except RuntimeError:  # some builds raise where the driver's library is missing
        raise EngineError(_NO_DRIVER) from None
    if status == runtime.cudaError_t.cudaErrorInsufficientDriver:
        raise EngineError(_NO_DRIVER)
    if status != runtime.cudaError_t.cudaSuccess:
        raise EngineError(f"CUDA finds no GPU ({status.name}); run nvidia-smi, and check CUDA_VISIBLE_DEVICES")
    if index >= count:
        raise EngineError(f"there is no cuda:{index}, as this host has {count} GPU(s)")


def describe_gpu(index: int) -> str:
    gpu = call("cudaGetDeviceProperties", index)
    name = gpu.name.partition(b"\0")[0].decode()
    return f"{name} (SM {gpu.major}.{gpu.minor})"


@contextmanager
def on_gpu(index: int) -> Iterator[None]:
    """Each thread has its own current device, and the caller's is put back."""
    previous = call("cudaGetDevice")
    call("cudaSetDevice", index)
    try:
        yield
    finally:
        if previous != index:
            call("cudaSetDevice", previous)
