"""A traced model as a JSON list of ATen calls beside its weights. Unlike PyTorch's own formats, it holds no pickle."""

import json
import math
import operator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.fx import Graph, GraphModule, Node

from milpe_runtime.errors import EngineError

# What tracing uses beside ATen, mostly for arithmetic on sizes.
_OPERATORS = ("getitem", "add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "neg")
_FUNCTIONS: dict[str, Any] = {name: getattr(operator, name) for name in _OPERATORS}
_FUNCTIONS |= {it.__name__: it for it in (math.ceil, math.floor, math.trunc)}
_FUNCTIONS |= {name: getattr(torch, name) for name in ("sym_float", "sym_int", "sym_max", "sym_min")}
_CONSTANT_TYPES = (torch.dtype, torch.layout, torch.memory_format)


def save_graph(module: GraphModule, folder: Path, name: str) -> None:
    """Raises `EngineError` for a graph that calls anything else."""
    needed: set[Node] = set()
    for node in reversed(module.graph.nodes):
        writes_in_place = getattr(getattr(node.target, "_schema", None), "is_mutable", False)
        if node.op in ("placeholder", "output") or node in needed or writes_in_place:
            needed |= {node, *node.all_input_nodes}

    calls, weights = [], {}
    for node in filter(needed.__contains__, module.graph.nodes):
        if node.op == "get_attr":
            value = operator.attrgetter(node.target)(module)
            if not isinstance(value, torch.Tensor):
                raise EngineError("the torch engine cannot run control flow")
            weights[node.name] = value.detach().numpy()
        function = _function_name(node.target) if node.op not in ("placeholder", "get_attr", "output") else None
        arguments = {"args": _encode(node.args), "kwargs": {key: _encode(it) for key, it in node.kwargs.items()}}
        calls.append({"name": node.name, "kind": node.op, "function": function, **arguments})
    (folder / f"{name}.torch.json").write_text(json.dumps(calls))
    np.savez(folder / f"{name}.torch.npz", allow_pickle=False, **weights)


def load_graph(folder: Path, name: str, device: torch.device, dtype: torch.dtype) -> GraphModule:
    """Whatever was traced in FP32 on the CPU is done in `dtype` on `device`. The module returns a list."""
    path = folder / f"{name}.torch.json"
    if not path.exists():
        raise EngineError(f"this model's {name} has no form for the torch engine; choose another engine")
    graph, weights = Graph(), torch.nn.Module()
    nodes: dict[str, Node] = {}

    def decode(value: Any) -> Any:
        match value:
            case list():
                return [decode(item) for item in value]
            case {"node": node}:
                return nodes[node]
            case {"torch": "device"}:
                return device
            case {"torch": constant} if isinstance(getattr(torch, constant), _CONSTANT_TYPES):
                return dtype if constant == "float32" else getattr(torch, constant)
        return value

    with np.load(path.with_suffix(".npz")) as arrays:
        for index, call in enumerate(json.loads(path.read_bytes())):
            args, kwargs = tuple(decode(call["args"])), {key: decode(it) for key, it in call["kwargs"].items()}
            # FX turns names into Python source, so none is taken from the file.
            if not all(map(str.isidentifier, kwargs)):
                raise EngineError(f"{path}: is damaged")
            if call["kind"] == "get_attr":
                weights.register_buffer(
                    f"weight{index}", _placed(torch.from_numpy(arrays[call["name"]]), device, dtype)
                )
                node = graph.get_attr(f"weight{index}")
            elif call["kind"] == "placeholder":
                node = graph.placeholder(f"input{index}")
            elif call["kind"] == "output":
                node = graph.output(args[0])
            else:
                node = graph.call_function(_function(call["function"]), args, kwargs)
            nodes[call["name"]] = node
    return GraphModule(weights, graph).eval()


def _placed(weight: torch.Tensor, device: torch.device, dtype: torch.dtype) -> torch.Tensor:
    weight = weight.to(device, dtype if weight.dtype == torch.float32 else None)
    return weight.contiguous(memory_format=torch.channels_last) if weight.ndim == 4 else weight


def _function_name(function: Any) -> str:
    if function == torch.ops.aten.view.default:  # a view of channels-last memory may need a copy
        return "aten.reshape.default"
    if getattr(function, "namespace", None) == "aten":
        return str(function)
    for name, known in _FUNCTIONS.items():
        if known is function:
            return name
    raise EngineError(f"the torch engine cannot call {function}")


def _function(name: str) -> Any:
    if name in _FUNCTIONS:
        return _FUNCTIONS[name]
    _, operation, overload = name.split(".")
    return getattr(getattr(torch.ops.aten, operation), overload)


def _encode(value: Any) -> Any:
    if isinstance(value, Node):
        return {"node": value.name}
    if isinstance(value, list | tuple):
        return [_encode(item) for item in value]
    if isinstance(value, torch.device):
        return {"torch": "device"}
    if isinstance(value, _CONSTANT_TYPES):
        return {"torch": str(value).removeprefix("torch.")}
    return value
