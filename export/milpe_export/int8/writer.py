"""Writes an extractor's graph again, with its layers in INT8."""

import copy
from collections.abc import Collection
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, helper

from milpe_export.int8.calibration import Statistics
from milpe_export.int8.graph import Graph, Layer, Norm, attributes
from milpe_export.int8.rounding import Rounded, round_weights
from milpe_export.int8.scales import Levels, input_levels, mean_input_error, stream_levels
from milpe_runtime.arrays import Floats


class Quantiser:
    """`symmetric` gives TensorRT's form: signed integers throughout, and streams left in float."""

    def __init__(self, graph: Graph, statistics: Statistics, symmetric: bool) -> None:
        self.graph = graph
        self._streams = {} if symmetric else stream_levels(graph, statistics)
        self._inputs = {
            name: input_levels(graph, layer, statistics, self._streams, symmetric)
            for name, layer in graph.layers.items()
        }
        self._weights: dict[str, Rounded] = {}
        for name, layer in graph.layers.items():
            step = self._inputs[name].step.repeat(layer.weight[0, 0].size)
            weight = layer.weight.reshape(len(layer.weight), -1) * step
            covariance = statistics.covariances[name] / step / step[:, None]
            rounded = round_weights(weight, statistics.means[name] / step, covariance)
            error = mean_input_error(graph, layer, statistics, self._streams, self._inputs[name])
            drift = layer.weight.reshape(*layer.weight.shape[:2], -1).sum(2) @ error
            self._weights[name] = rounded._replace(shift=rounded.shift - drift)

    def write(self, in_float: Collection[str] = (), shift: Floats | None = None) -> onnx.ModelProto:
        """`in_float` names the layers and the streams to leave alone. The features gain `shift`."""
        graph, writer = self.graph, _Writer(self.graph)
        left = {piece for norm in graph.norms.values() if norm.stream in in_float for piece in norm.pieces}
        streams = {piece: levels for piece, levels in self._streams.items() if piece not in left}
        shifted = None if shift is None else graph.model.graph.output[0].name
        # Rounding commutes with a maximum, so it goes before a pool, which then has a quarter of the bytes to read.
        stored = {self._before_pool(piece): levels for piece, levels in streams.items()}
        for node in graph.model.graph.node:
            name = node.output[0]
            result = f"{name}.float" if name in stored or name == shifted else name
            if name in graph.layers and name not in in_float:
                writer.layer(graph.layers[name], self._inputs[name], self._weights[name], result)
            elif name in graph.norms and graph.norms[name].pieces[0] in streams:
                writer.norm(graph.norms[name], [streams[piece] for piece in graph.norms[name].pieces])
            elif node.op_type == "Concat" and set(node.input) <= streams.keys():
                writer.growing_concat(node)
            elif name in stored and node.op_type == "Min":  # the integers saturate at its ceilings
                result = node.input[0]
            else:
                writer.copy(node, result)
            if name in stored:
                writer.to_integers(result, stored[name], name)
            elif name == shifted and shift is not None:
                writer.add("Add", result, shift, result=name)
        return writer.model()

    def _before_pool(self, piece: str) -> str:
        maker = self.graph.makers[piece]
        return maker.input[0] if maker.op_type == "MaxPool" and len(self.graph.readers[maker.input[0]]) == 1 else piece


class _Writer:
    def __init__(self, graph: Graph) -> None:
        self._graph, self._constants = graph, dict[str, np.ndarray]()
        self._nodes: list[NodeProto] = []
        self._integers: dict[str, str] = {}
        self._joined: dict[tuple[str, ...], str] = {}

    def copy(self, node: NodeProto, result: str) -> None:
        self._nodes.append(copy.deepcopy(node))
        self._nodes[-1].output[0] = result

    def layer(self, layer: Layer, levels: Levels, rounded: Rounded, result: str) -> None:
        if layer.source not in self._integers:
            self._integers[layer.source] = self.to_integers(layer.source, levels, None, layer.is_convolution)
        source, bias = self._integers[layer.source], layer.bias + rounded.shift
        whole = rounded.weight.reshape(layer.weight.shape) if layer.is_convolution else rounded.weight.T
        zeros, axis = np.zeros(len(bias), np.int8), 0 if layer.is_convolution else 1
        weight = self.add("DequantizeLinear", whole, rounded.scale, zeros, axis=axis)
        if layer.is_convolution:
            self.add("Conv", source, weight, bias, result=result, **attributes(layer.node))
        else:
            self.add("Add", self.add("MatMul", source, weight), bias, result=result)

    def to_integers(self, source: str, levels: Levels, result: str | None, is_image: bool = True) -> str:
        """Each channel is scaled by itself and Q/DQ by one: engines fold the first, and take only the second."""
        shape = (-1, 1, 1) if is_image else (-1,)
        source = self.add("Mul", source, (1 / levels.step).reshape(shape))
        if levels.origin.any():
            source = self.add("Add", source, (-levels.origin / levels.step).reshape(shape))
        one, zero = np.array(1, np.float32), np.array(0, np.int8 if levels.signed else np.uint8)
        return self.add("DequantizeLinear", self.add("QuantizeLinear", source, one, zero), one, zero, result=result)

    def norm(self, norm: Norm, pieces: list[Levels]) -> None:
        step, origin = (np.concatenate(part) for part in list(zip(*pieces, strict=True))[:2])
        scaled = self.add("Mul", norm.node.input[0], (norm.slope * step).reshape(-1, 1, 1))
        self.add("Add", scaled, (norm.slope * origin + norm.shift).reshape(-1, 1, 1), result=norm.node.output[0])

    def growing_concat(self, node: NodeProto) -> None:
        """Appending to the last concatenation copies one long run for each pixel, not many short ones."""
        pieces = tuple(node.input)
        parts = (self._joined[pieces[:-1]], pieces[-1]) if pieces[:-1] in self._joined else pieces
        self._joined[pieces] = self.add("Concat", *parts, result=node.output[0], **attributes(node))

    def model(self) -> onnx.ModelProto:
        return self._graph.rebuilt(self._nodes, self._constants)

    def add(self, operator: str, *inputs: str | np.ndarray, result: str | None = None, **settings: Any) -> str:
        result = result or f"int8.{len(self._nodes)}"
        names = [it if isinstance(it, str) else f"{result}.{index}" for index, it in enumerate(inputs)]
        self._constants |= {name: it for name, it in zip(names, inputs, strict=True) if not isinstance(it, str)}
        self._nodes.append(helper.make_node(operator, names, [result], name=result, **settings))
        return result
