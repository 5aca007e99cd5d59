"""Gives the most sensitive channels of a dense stream two bytes each.

On a smooth image a stem's output stays within a few of 255 steps, and takes the rest only at borders and lettering.
Both matter. Any f(x) equals f(min(x, k)) + f(max(x, k)) - f(k), so a channel can exactly become two: one for each side
of a knee k, and each with 255 steps of its own.
"""

import copy

import numpy as np
from onnx import helper

from milpe_export.int8.calibration import tapped_session
from milpe_export.int8.graph import Graph, Layer, Norm
from milpe_runtime.arrays import Floats, Pixels

CHANNELS = 16
_KNEE_QUANTILE = 0.99
_PATCHES = 24


def split_stem(graph: Graph, patches: Pixels) -> Graph:
    """The same function. A graph that does not start with a stem, a ReLU, a pool and a stream is returned as it is."""
    if not graph.pieces or [it.op_type for it in graph.chain_to(graph.pieces[0], 3)] != ["MaxPool", "Relu", "Conv"]:
        return graph
    piece = graph.pieces[0]
    pool, _, convolution = graph.chain_to(piece, 3)
    readers = [(norm, _pointwise_reader(graph, norm)) for norm in graph.norms.values() if norm.pieces[0] == piece]
    layers = [(norm, layer) for norm, layer in readers if layer]
    if len(layers) < len(readers) or not (stem := graph.layers.get(convolution.output[0])):
        return graph

    session, width = tapped_session(graph, [piece]), len(stem.weight)
    values = np.concatenate([session.run([piece], {"patches": patch[None]})[0] for patch in patches[:_PATCHES]])
    knees = np.quantile(values, _KNEE_QUANTILE, (0, 2, 3)).astype(np.float32)
    influence = sum(np.square(layer.weight[:, :width, 0, 0] * norm.slope[:width]).sum(0) for norm, layer in layers)
    chosen = np.argsort(-influence * (values.max((0, 2, 3)) - knees) ** 2 * (knees > 0))[:CHANNELS]
    knees = knees[chosen]

    constants: dict[str, Floats] = {}
    nodes = {node.output[0]: copy.deepcopy(node) for node in graph.model.graph.node}

    def replace_constants(name: str, *arrays: Floats) -> None:
        names = [f"{name}.split{index}" for index in range(len(arrays))]
        nodes[name].input[1:] = names
        constants.update(zip(names, arrays, strict=True))

    def widened(array: Floats, less: Floats | int = 0, axis: int = 0) -> Floats:
        return np.insert(array, [width] * len(chosen), array.take(chosen, axis) - less, axis)

    # After the ReLU, a copy of a filter with a lower bias gives max(x, k) - k.
    replace_constants(stem.name, widened(stem.weight), widened(stem.bias, knees))
    for norm, layer in layers:
        weight, bias, mean, variance = (graph.constants[name] for name in norm.node.input[1:])
        replace_constants(norm.node.output[0], widened(weight), widened(bias), widened(mean, knees), widened(variance))
        at_knees = np.maximum(norm.slope[chosen] * knees + norm.shift[chosen], 0)
        bias = layer.bias - layer.weight[:, chosen, 0, 0] @ at_knees
        replace_constants(layer.name, widened(layer.weight, axis=1), bias)
    ceilings = constants["ceilings"] = np.full((width + len(chosen), 1, 1), np.finfo(np.float16).max, np.float32)
    ceilings[chosen, 0, 0] = knees
    ordered = list(nodes.values())
    ordered.insert(list(nodes).index(piece), helper.make_node("Min", [pool.input[0], "ceilings"], ["capped"]))
    nodes[piece].input[0] = "capped"
    return Graph(graph.rebuilt(ordered, constants))


def _pointwise_reader(graph: Graph, norm: Norm) -> Layer | None:
    """The 1 x 1 convolution that alone reads the norm's ReLU, directly or through an average pool."""
    readers = graph.readers[graph.readers[norm.node.output[0]][0].output[0]]
    if [node.op_type for node in readers] == ["AveragePool"]:
        readers = graph.readers[readers[0].output[0]]
    layer = graph.layers.get(readers[0].output[0]) if len(readers) == 1 else None
    return layer if layer and layer.weight.shape[2:] == (1, 1) else None
