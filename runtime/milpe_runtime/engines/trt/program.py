"""One TensorRT execution context."""

from collections.abc import Mapping
from typing import Any

from milpe_runtime.engines.cuda.lane import Binding
from milpe_runtime.engines.cuda.memory import Allocation
from milpe_runtime.engines.cuda.stream import Stream
from milpe_runtime.engines.trt.library import Library
from milpe_runtime.errors import EngineError, InputError


class TrtProgram:
    """Its working memory follows the shapes in use. TensorRT's own would be sized for the largest bag allowed."""

    def __init__(self, library: Library, runtime: Any, engine: Any, profile: int) -> None:
        self._library, self._profile, self._scratch = library, profile, Allocation()
        self._runtime, self._engine = runtime, engine  # each must outlive what was made from it
        strategy = library.api.ExecutionContextAllocationStrategy.USER_MANAGED
        self._context = library.require(engine.create_execution_context(strategy), "create a context")
        stream = Stream(use_graphs=False)
        try:
            selected = self._context.set_optimization_profile_async(profile, int(stream.handle))
            library.require(selected, "select a profile")
            stream.synchronise()
        finally:
            stream.close()

    def bind(self, inputs: Mapping[str, Binding], outputs: Mapping[str, Binding]) -> None:
        context, require = self._context, self._library.require
        for name, tensor in inputs.items():
            most = self._engine.get_tensor_profile_shape(name, self._profile)[2][1]
            if name == "features" and tensor.shape[1] > most:
                raise InputError(f"{tensor.shape[1]:,} instances is over TensorRT's limit of {most:,}; use onnx")
            require(context.set_input_shape(name, tensor.shape), f"take {name} of {tensor.shape}")
        for name, tensor in {**inputs, **outputs}.items():
            shape, dtype = tuple(context.get_tensor_shape(name)), self._engine.get_tensor_dtype(name)
            if (shape, dtype.itemsize) != (tensor.shape, tensor.dtype.itemsize):
                raise EngineError(f"the engine's {name} is {dtype} of {shape}, not {tensor.dtype} of {tensor.shape}")
            require(context.set_tensor_address(name, tensor.address), f"bind {name}")
        self._scratch.reserve(max(context.update_device_memory_size_for_shapes(), 256))
        context.set_device_memory(self._scratch.address, self._scratch.size)

    def enqueue(self, stream: Stream) -> None:
        self._library.require(self._context.execute_async_v3(int(stream.handle)), "run")

    def close(self) -> None:
        self._context = None
        self._engine = None
        self._runtime = None
        self._scratch.free()
