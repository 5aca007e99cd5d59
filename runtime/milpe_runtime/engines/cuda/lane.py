"""Runs an extractor and an aggregator on one stream, whichever library computes them."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import NamedTuple, Protocol

import numpy as np

from milpe_runtime.arrays import Floats, Mask, Pixels
from milpe_runtime.engines.cuda.api import on_gpu
from milpe_runtime.engines.cuda.memory import Tensor
from milpe_runtime.engines.cuda.stream import Stream
from milpe_runtime.engines.gpu import batch_shape, images_per_batch
from milpe_runtime.engines.protocol import ModelFiles, Scores


class Binding(NamedTuple):
    address: int
    shape: tuple[int, ...]
    dtype: np.dtype


class Program(Protocol):
    """One graph of the model, for one lane."""

    def bind(self, inputs: Mapping[str, Binding], outputs: Mapping[str, Binding]) -> None: ...

    def enqueue(self, stream: Stream) -> None: ...

    def close(self) -> None: ...


class _Work(NamedTuple):
    extracts: bool
    bags: tuple[int, ...] | None
    """The aggregator's `(bags, instances)`, if it runs."""


class CudaLane:
    """Takes ownership of the programs."""

    def __init__(
        self, files: ModelFiles, gpu: int, extractor: Program | None, aggregator: Program | None, use_graphs: bool
    ) -> None:
        self._files, self._gpu, self._extractor, self._aggregator = files, gpu, extractor, aggregator
        self._work: _Work | None = None
        self._patches, self._mask = Tensor(np.uint8), Tensor(np.bool_)
        self._features = Tensor(np.float32)
        self._scores = {name: Tensor(np.float32) for name in Scores._fields[: 2 + files.has_uncertainty]}
        with on_gpu(gpu), ExitStack() as owned:
            for tensor in (self._patches, self._mask, self._features, *self._scores.values()):
                owned.callback(tensor.free)
            for program in filter(None, (extractor, aggregator)):
                owned.callback(program.close)
            self.stream = Stream(use_graphs)
            owned.callback(self.stream.close)
            if files.recipe:
                self._patches.resize(batch_shape(files))
                self._patches.host.fill(0)
            self.pixels: Pixels = self._patches.host
            self._owned = owned.pop_all()

    def extract(self) -> Floats:
        with on_gpu(self._gpu):
            self._prepare(_Work(extracts=True, bags=None))
            return self._run([self._patches], [self._features])[0]

    def score(self) -> Scores:
        assert self._files.recipe
        with on_gpu(self._gpu):
            self._prepare(_Work(extracts=True, bags=(images_per_batch(self._files), self._files.recipe.instances)))
            self._mask.host.fill(True)
            return Scores(*self._run([self._patches, self._mask], list(self._scores.values())))

    def aggregate(self, features: Floats, mask: Mask) -> Scores:
        with on_gpu(self._gpu):
            self._prepare(_Work(extracts=False, bags=mask.shape))
            self._features.host[...], self._mask.host[...] = features, mask
            return Scores(*self._run([self._features, self._mask], list(self._scores.values())))

    def seconds(self) -> float:
        return self.stream.seconds()

    def close(self) -> None:
        self.pixels = np.empty(0, np.uint8)
        with on_gpu(self._gpu):
            self._owned.close()

    def _prepare(self, work: _Work) -> None:
        if work == self._work:
            return
        self._work = None
        self.stream.forget()  # a graph is tied to its shapes and addresses
        width, count = self._files.feature_width, len(self.pixels)
        self._features.resize((*(work.bags or (count,)), width))
        if work.extracts and self._extractor:
            features = _binding(self._features)._replace(shape=(count, width))
            self._extractor.bind({"patches": _binding(self._patches)}, {"features": features})
        if work.bags and self._aggregator:
            self._mask.resize(work.bags)
            for name, tensor in self._scores.items():
                tensor.resize(work.bags if name == "attention" else (work.bags[0], self._files.outputs))
            self._aggregator.bind(
                {"features": _binding(self._features), "mask": _binding(self._mask)},
                {name: _binding(tensor) for name, tensor in self._scores.items()},
            )
        self._work = work

    def _run(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> list[Floats]:
        assert self._work
        programs = [self._work.extracts and self._extractor, self._work.bags and self._aggregator]

        def enqueue() -> None:
            for tensor in inputs:
                tensor.upload(self.stream.handle)
            for program in programs:
                if program:
                    program.enqueue(self.stream)
            for tensor in outputs:
                tensor.download(self.stream.handle)

        self.stream.run(enqueue)
        return [tensor.host.copy() for tensor in outputs]


def _binding(tensor: Tensor) -> Binding:
    return Binding(tensor.address, tensor.host.shape, tensor.host.dtype)
