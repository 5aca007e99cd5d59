"""Offers INT8 forms of an extractor: all of it first, then with more and more of its sensitive parts in FP32."""

from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import accumulate, groupby
from pathlib import Path

import numpy as np
import onnx

from milpe_export.int8.calibration import calibrate
from milpe_export.int8.graph import Graph
from milpe_export.int8.splitting import split_stem
from milpe_export.int8.writer import Quantiser
from milpe_export.progress import progress
from milpe_runtime.arrays import Floats, Pixels, relative_error
from milpe_runtime.errors import EngineError
from milpe_runtime.images.recipe import Recipe

_CALIBRATION_PIXELS, _FEWEST_PATCHES, _MOST_PATCHES = 96 * 512**2, 24, 1024
CALIBRATION_IMAGES = 128
_GROUPS = 12
_ERROR_LEFT = (0.4, 0.15, 0.04)  # of the squared error, at each further attempt
_STREAM_COST = 0.3  # of leaving a stream in FP32, against leaving the layers that read it


def calibration_patches(recipe: Recipe, images: Sequence[Path]) -> Pixels:
    """From as many images as possible, and evenly from all positions."""
    wanted = int(np.clip(_CALIBRATION_PIXELS // recipe.patch**2, _FEWEST_PATCHES, _MOST_PATCHES))
    each = min(-(-wanted // len(images)), recipe.instances)
    order = np.random.default_rng(0).permutation(recipe.instances)
    return np.concatenate(
        [
            recipe.patches(image)[order.take(range(index * each, (index + 1) * each), mode="wrap")]
            for index, image in enumerate(images[: -(-wanted // each)])
        ]
    )


class Int8Forms:
    """One calibration serves both the CPU's form and TensorRT's."""

    def __init__(self, extractor: Path, patches: Pixels) -> None:
        graph = Graph(onnx.load(extractor))
        if not graph.layers:
            raise EngineError("this extractor has no layer that INT8 applies to")
        self._graph, self._patches = split_stem(graph, patches), patches
        self._statistics = calibrate(self._graph, patches)

    def attempts(self, path: Path, symmetric: bool, extract: Callable[[Pixels], Floats]) -> Iterator[float]:
        """Write each form to `path`, and yield the share of its arithmetic that is in INT8.

        `extract` runs whatever lies at `path`. Only training patches steer the forms, so any others can judge them.
        """
        quantiser = Quantiser(self._graph, self._statistics, symmetric)
        expected, work = self._statistics.features, self._statistics.work

        def run(in_float: Collection[str], count: int) -> Floats:
            onnx.save(quantiser.write(in_float), path)
            return extract(self._patches[:count])

        def offer(in_float: Collection[str]) -> float:
            shift = (expected - run(in_float, len(expected))).mean(0)
            onnx.save(quantiser.write(in_float, shift), path)
            return sum(amount for name, amount in work.items() if name not in in_float) / sum(work.values())

        yield offer(())
        parts, count = self._parts(symmetric), -(-len(expected) // 8)
        everything = frozenset().union(*parts)
        errors = {
            part: relative_error(run(everything - part, count), expected[:count]) ** 2
            for part in progress(parts, "finding sensitive layers", unit="part")
        }
        ranked = sorted(parts, key=lambda part: -errors[part] / parts[part])
        left = 1 - np.cumsum([errors[part] for part in ranked]) / (sum(errors.values()) or 1)
        for taken in sorted({int(np.argmax(left <= share)) + 1 for share in _ERROR_LEFT}):
            if not work.keys() <= (in_float := frozenset().union(*ranked[:taken])):
                yield offer(in_float)

    def _parts(self, symmetric: bool) -> dict[frozenset[str], float]:
        """What can be left in FP32, with its cost: runs of layers, shorter near the input, and whole streams."""
        work = self._statistics.work
        starts = dict(zip(work, accumulate(work.values(), initial=0), strict=False))
        runs = groupby(work, lambda name: int(_GROUPS * (starts[name] / sum(work.values())) ** 0.5))
        parts = {(part := frozenset(names)): float(sum(work[name] for name in part)) for _, names in runs}
        for name, layer in self._graph.layers.items():
            if not symmetric and (norm := self._graph.norm_before(layer)):
                stream = frozenset([norm.stream])
                parts[stream] = parts.get(stream, 0) + _STREAM_COST * work[name]
        return parts
