"""Stores the part of an ONNX graph that depends on position alone as a table."""

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

TABLE_ROWS = 1024
# Operators under which row p of the result depends only on position p.
_ROW_WISE = {"Add", "Cast", "Concat", "Cos", "Gemm", "MatMul", "Mul", "Reshape", "Sin", "Unsqueeze"}


def tabulate_positions(model: onnx.ModelProto) -> None:
    """Look the first rows of W₂e up, and compute only those past the table, so every bag size stays exact."""
    for positions in [node for node in model.graph.node if node.op_type == "Range"]:
        chain = _constant_chain(model.graph, positions)
        if chain and any(node.op_type in ("Gemm", "MatMul") for node in chain):
            _replace(model, positions, chain)


def _constant_chain(graph: onnx.GraphProto, positions: onnx.NodeProto) -> list[onnx.NodeProto]:
    """The nodes computed from positions 0, 1, ... and constants, provided that only the last is used elsewhere."""
    constants = {tensor.name: tensor for tensor in graph.initializer}
    start, _, step = (constants.get(name) for name in positions.input)
    if start is None or step is None or numpy_helper.to_array(start) != 0 or numpy_helper.to_array(step) != 1:
        return []
    chain, derived, used_elsewhere = [], set(positions.output), set()
    for node in graph.node:
        inputs = set(node.input) - constants.keys()
        if node.op_type in _ROW_WISE and inputs and inputs <= derived:
            chain.append(node)
            derived.update(node.output)
        else:
            used_elsewhere |= inputs & derived
    return chain if chain and used_elsewhere == set(chain[-1].output) else []


def _replace(model: onnx.ModelProto, positions: onnx.NodeProto, chain: list[onnx.NodeProto]) -> None:
    graph, result = model.graph, chain[-1].output[0]
    count = positions.input[1]
    start = numpy_helper.to_array(next(tensor for tensor in graph.initializer if tensor.name == positions.input[0]))
    source, output = (helper.make_empty_tensor_value_info(name) for name in (positions.output[0], result))
    part = helper.make_graph(chain, "positions", [source], [output], graph.initializer)
    evaluator = ReferenceEvaluator(helper.make_model(part, opset_imports=model.opset_import))
    (table,) = evaluator.run(None, {source.name: np.arange(TABLE_ROWS, dtype=start.dtype)})

    def constant(name: str, value: np.ndarray) -> str:
        graph.initializer.append(numpy_helper.from_array(value, f"{result}.{name}"))
        return f"{result}.{name}"

    first_axis, past_table = constant("zero", np.array([0])), constant("rows", np.array(TABLE_ROWS, start.dtype))
    end, stop, stored, computed = (f"{result}.{name}" for name in ("end", "stop", "stored", "computed"))
    positions.input[:2] = past_table, stop
    chain[-1].output[0] = computed
    nodes = list(graph.node)
    nodes.insert(nodes.index(positions), helper.make_node("Max", [count, past_table], [stop]))
    after = nodes.index(chain[-1]) + 1
    nodes[after:after] = [
        helper.make_node("Unsqueeze", [count, first_axis], [end]),
        helper.make_node("Slice", [constant("table", np.asarray(table)), first_axis, end, first_axis], [stored]),
        helper.make_node("Concat", [stored, computed], [result], axis=0),
    ]
    del graph.node[:], graph.value_info[:]
    graph.node.extend(nodes)
