"""The graphs of a model, with the input shapes that TensorRT builds them for."""

from typing import NamedTuple

from milpe_runtime.engines.gpu import batch_shape, images_per_batch
from milpe_runtime.engines.protocol import AGGREGATOR_FILE, ModelFiles, Variant, extractor_file

_USUAL_BAG = 1000
_LARGEST_BAG_BESIDE_A_GRID = 2048  # export also checks sizes that the grid never gives
_MAX_TENSOR_VALUES = 2**31 - 1


class Shapes(NamedTuple):
    smallest: tuple[int, ...]
    usual: tuple[int, ...]
    largest: tuple[int, ...]


class Graph(NamedTuple):
    file: str
    inputs: dict[str, Shapes]


def graphs(files: ModelFiles, variant: Variant) -> dict[str, Graph]:
    found = {}
    if files.recipe:
        batch = batch_shape(files)
        found["extractor"] = Graph(extractor_file(variant), {"patches": Shapes((1, *batch[1:]), batch, batch)})
    if files.outputs:
        bags, usual, width = images_per_batch(files), files.usual_instances or _USUAL_BAG, files.feature_width
        # A position code doubles the width.
        most = (
            _LARGEST_BAG_BESIDE_A_GRID if files.recipe else min(files.bags.largest, _MAX_TENSOR_VALUES // (2 * width))
        )
        mask = Shapes((1, 1), (bags, usual), (bags, max(usual, most)))
        features = Shapes(*((*shape, width) for shape in mask))
        found["aggregator"] = Graph(AGGREGATOR_FILE, {"features": features, "mask": mask})
    return found
