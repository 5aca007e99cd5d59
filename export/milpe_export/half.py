"""The FP16 form of an extractor, and a way to get its numbers on a CPU."""

import copy

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from milpe_runtime.errors import EngineError, first_line

_LARGEST = float(np.finfo(np.float16).max)


def to_half(source: onnx.ModelProto) -> onnx.ModelProto:
    """Every float becomes FP16, except the output. TensorRT 11 takes its precision from these types alone."""
    model = copy.deepcopy(source)
    graph = model.graph
    scales = {name for node in graph.node if node.op_type == "Resize" for name in node.input[1:]}  # always FP32
    tensors = [tensor for tensor in graph.initializer if tensor.name not in scales]
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.type == attribute.TENSOR:
                tensors.append(attribute.t)
            elif (node.op_type, attribute.name, attribute.i) == ("Cast", "to", TensorProto.FLOAT):
                attribute.i = TensorProto.FLOAT16
    for tensor in tensors:
        if tensor.data_type == TensorProto.FLOAT:
            values = numpy_helper.to_array(tensor)
            if not (peak := np.abs(values).max(initial=0)) <= _LARGEST:
                raise EngineError(f"the constant {tensor.name} reaches {peak:.3g}, which FP16 cannot hold")
            tensor.CopyFrom(numpy_helper.from_array(values.astype(np.float16), tensor.name))

    output = graph.output[0].name
    for node in graph.node:
        node.output[:] = [f"{name}.half" if name == output else name for name in node.output]
    graph.node.append(helper.make_node("Cast", [f"{output}.half"], [output], to=TensorProto.FLOAT))
    del graph.value_info[:]
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise EngineError(f"this extractor has no FP16 form: {first_line(error)}") from error
    return model


def with_rounding(half: onnx.ModelProto) -> onnx.ModelProto:
    """Each operator computes in FP32 and its result is rounded to FP16, as on a GPU that fuses nothing.

    A CPU engine given the FP16 graph itself would keep FP32 throughout, and so hide both rounding and overflow.
    """
    model = onnx.shape_inference.infer_shapes(half)
    graph = model.graph
    halves = {it.name for it in graph.value_info if it.type.tensor_type.elem_type == TensorProto.FLOAT16}
    halves |= {tensor.name for tensor in graph.initializer if tensor.data_type == TensorProto.FLOAT16}
    nodes: list[onnx.NodeProto] = []
    widened: set[str] = set()
    for node in graph.node:
        rounded = []
        if node.op_type not in ("Cast", "Constant", "ConstantOfShape"):
            for name in sorted(halves.intersection(node.input) - widened):
                nodes.append(helper.make_node("Cast", [name], [f"{name}.wide"], to=TensorProto.FLOAT))
                widened.add(name)
            rounded = [name for name in node.output if name in halves]
            node.input[:] = [f"{name}.wide" if name in halves else name for name in node.input]
            node.output[:] = [f"{name}.exact" if name in halves else name for name in node.output]
        nodes.append(node)
        nodes += [helper.make_node("Cast", [f"{name}.exact"], [name], to=TensorProto.FLOAT16) for name in rounded]
    rounding = helper.make_graph(nodes, graph.name, graph.input, graph.output, graph.initializer)
    return helper.make_model(rounding, opset_imports=model.opset_import, ir_version=model.ir_version)
