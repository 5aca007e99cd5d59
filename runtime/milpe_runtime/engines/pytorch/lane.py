"""One PyTorch stream, with the buffers and CUDA graphs of a full batch. On a CPU the same steps run directly."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from milpe_runtime.arrays import Floats, Mask, Pixels
from milpe_runtime.engines.gpu import batch_shape
from milpe_runtime.engines.protocol import ModelFiles, Scores

Model: TypeAlias = Callable[..., Sequence[Tensor]]
Step: TypeAlias = Callable[[], Sequence[Tensor]]

_WARM_UP_RUNS = 3


class TorchLane:
    def __init__(self, files: ModelFiles, device: torch.device, extractor: Model | None, aggregator: Model | None):
        self._device, self._aggregator = device, aggregator
        self._stream: Any = torch.cuda.Stream(device) if device.type == "cuda" else None
        self._events: Any = self._stream and [torch.cuda.Event(enable_timing=True) for _ in range(2)]
        self._steps: dict[str, Step] = {}
        self._seconds = 0.0
        self.pixels: Pixels = np.empty(0, np.uint8)
        if extractor is None or files.recipe is None:
            return

        pinned = torch.zeros(batch_shape(files), dtype=torch.uint8, pin_memory=bool(self._stream))
        self.pixels = pinned.numpy()
        instances = files.recipe.instances

        def extract() -> list[Tensor]:
            return [extractor(pinned.to(device, non_blocking=True))[0].float()]

        def score() -> Sequence[Tensor]:
            assert aggregator
            bags = extract()[0].unflatten(0, (-1, instances))
            return aggregator(bags, torch.ones(bags.shape[:2], dtype=torch.bool, device=device))

        self._steps["extract"] = self._prepared(extract)
        if aggregator:
            self._steps["score"] = self._prepared(score)

    def extract(self) -> Floats:
        return self._run(self._steps["extract"])[0]

    def score(self) -> Scores:
        return Scores(*self._run(self._steps["score"]))

    def aggregate(self, features: Floats, mask: Mask) -> Scores:
        def step() -> Sequence[Tensor]:
            assert self._aggregator
            arrays = np.ascontiguousarray(features, np.float32), np.ascontiguousarray(mask)
            return self._aggregator(*(torch.tensor(array, device=self._device) for array in arrays))

        return Scores(*self._run(step))

    def seconds(self) -> float:
        return float(self._events[0].elapsed_time(self._events[1])) / 1000 if self._stream else self._seconds

    def close(self) -> None:
        self._steps.clear()
        self._aggregator, self.pixels = None, np.empty(0, np.uint8)
        if self._stream:
            with torch.cuda.device(self._device):
                torch.cuda.empty_cache()

    def _prepared(self, step: Step) -> Step:
        """Compile now rather than on the first image, and on a GPU capture the step."""
        with self._active():
            if not self._stream:
                step()
                return step
            # cuDNN's default lowers FP32 to TF32. The graph keeps the kernels that are chosen here.
            with torch.backends.cudnn.flags(enabled=True, benchmark=False, deterministic=True, allow_tf32=False):
                for _ in range(_WARM_UP_RUNS):
                    step()
                graph = torch.cuda.CUDAGraph()
                with torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
                    outputs = step()

        def replay(_weights_and_buffers: Step = step) -> Sequence[Tensor]:  # the graph holds only their addresses
            graph.replay()
            return outputs

        return replay

    def _run(self, step: Step) -> list[Floats]:
        with self._active():
            started = time.perf_counter()
            if self._stream:
                self._events[0].record()
            outputs = [output.to("cpu", non_blocking=True) for output in step()]
            if self._stream:
                self._events[1].record()
                self._stream.synchronize()
            self._seconds = time.perf_counter() - started
            return [output.numpy().copy() for output in outputs]

    @contextmanager
    def _active(self) -> Iterator[None]:
        with torch.no_grad():
            if self._stream:
                with torch.cuda.device(self._device), torch.cuda.stream(self._stream):
                    yield
            else:
                yield
