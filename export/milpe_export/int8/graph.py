"""What quantisation needs to know of an ONNX graph: its layers, and its densely connected streams."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, helper, numpy_helper

from milpe_runtime.arrays import Floats

_WIDEST_LAYER = 8192  # inputs to one output; past this, their covariance takes too much memory


@dataclass(frozen=True)
class Layer:
    """A convolution or a matrix product with constant weights."""

    node: NodeProto
    weight: Floats
    """`(outputs, channels, *kernel)`"""
    bias: Floats
    reads_pixels: bool

    @property
    def source(self) -> str:
        return str(self.node.input[0])

    @property
    def name(self) -> str:
        return str(self.node.output[0])

    @property
    def is_convolution(self) -> bool:
        return bool(self.node.op_type == "Conv")


@dataclass(frozen=True)
class Norm:
    """A batch norm that a ReLU follows, as `slope * x + shift`, over the concatenation of `pieces`."""

    node: NodeProto
    slope: Floats
    shift: Floats
    pieces: tuple[str, ...]

    @property
    def stream(self) -> str:
        return f"the stream from {self.pieces[0]}"


def attributes(node: NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


class Graph:
    def __init__(self, model: onnx.ModelProto) -> None:
        self.model = model
        self.constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
        self.makers = {name: node for node in model.graph.node for name in node.output}
        self.readers: dict[str, list[NodeProto]] = defaultdict(list)
        for node in model.graph.node:
            for name in node.input:
                self.readers[name].append(node)
        self.layers = {layer.name: layer for layer in map(self._layer, model.graph.node) if layer}
        self.norms = self._stream_norms()
        self.pieces = list(dict.fromkeys(piece for norm in self.norms.values() for piece in norm.pieces))
        """The tensors that are concatenated again and again, and are only ever read through `norms`."""

    def chain_to(self, name: str, length: int) -> list[NodeProto]:
        """The node that makes a tensor, the one that makes its first input, and so on."""
        steps: list[NodeProto] = []
        while name in self.makers and len(steps) < length:
            steps.append(self.makers[name])
            name = next(iter(steps[-1].input), "")
        return steps

    def norm_before(self, layer: Layer) -> Norm | None:
        """The stream's norm, if the layer reads its ReLU."""
        maker = self.makers.get(layer.source)
        return self.norms.get(maker.input[0]) if maker and maker.op_type == "Relu" else None

    def rebuilt(self, nodes: Sequence[NodeProto], new_constants: Mapping[str, np.ndarray]) -> onnx.ModelProto:
        """A model with this one's inputs and outputs, and whichever of its constants are still in use."""
        used, source = {name for node in nodes for name in node.input}, self.model
        arrays = {**self.constants, **new_constants}
        constants = [numpy_helper.from_array(value, name) for name, value in arrays.items() if name in used]
        graph = helper.make_graph(nodes, source.graph.name, source.graph.input, source.graph.output, constants)
        return helper.make_model(graph, opset_imports=source.opset_import, ir_version=source.ir_version)

    def _layer(self, node: NodeProto) -> Layer | None:
        if node.op_type not in ("Conv", "MatMul") or not all(name in self.constants for name in node.input[1:]):
            return None
        weight = self.constants[node.input[1]]
        weight = weight if node.op_type == "Conv" else weight.T
        if weight.ndim != (4 if node.op_type == "Conv" else 2) or weight[0].size > _WIDEST_LAYER:
            return None
        if attributes(node).get("group", 1) != 1:  # little arithmetic to save, and much accuracy to lose
            return None
        bias = self.constants[node.input[2]] if len(node.input) > 2 else np.zeros(len(weight), np.float32)
        return Layer(node, weight, bias, self._is_centred_pixels(node.input[0]))

    def _is_centred_pixels(self, name: str) -> bool:
        """As `RawPixels` makes them: whole numbers from -128 to 127."""
        return [step.op_type for step in self.chain_to(name, 4)] in (["Pad", "Sub", "Cast"], ["Sub", "Cast"])

    def _stream_norms(self) -> dict[str, Norm]:
        norms = {}
        for node in self.model.graph.node:
            if self._is_norm(node):
                weight, bias, mean, variance = (self.constants[name] for name in node.input[1:])
                slope = weight / np.sqrt(variance + attributes(node).get("epsilon", 1e-5))
                norms[node.output[0]] = Norm(node, slope, bias - mean * slope, tuple(self._pieces(node.input[0])))
        joined = {piece for norm in norms.values() if len(norm.pieces) > 1 for piece in norm.pieces}
        if not all(map(self._only_reaches_norms, joined)):
            return {}
        return {name: norm for name, norm in norms.items() if norm.pieces[0] in joined}

    def _pieces(self, name: str) -> Iterator[str]:
        if name in self.makers and _joins_channels(self.makers[name]):
            for part in self.makers[name].input:
                yield from self._pieces(part)
        else:
            yield name

    def _only_reaches_norms(self, name: str) -> bool:
        return bool(self.readers[name]) and all(
            self._is_norm(node) or (_joins_channels(node) and self._only_reaches_norms(node.output[0]))
            for node in self.readers[name]
        )

    def _is_norm(self, node: NodeProto) -> bool:
        return node.op_type == "BatchNormalization" and [it.op_type for it in self.readers[node.output[0]]] == ["Relu"]


def _joins_channels(node: NodeProto) -> bool:
    return bool(node.op_type == "Concat" and attributes(node)["axis"] == 1)
