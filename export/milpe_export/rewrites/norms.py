"""Folds the batch norms of a traced extractor, as the ONNX optimiser does for the other engines."""

from operator import attrgetter
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

aten = torch.ops.aten


def fold_batch_norms(module: GraphModule) -> GraphModule:
    """Into the convolution before, else into a scale and a shift: a raw variance may not fit FP16."""
    graph = module.graph

    def value(node: Any) -> Tensor:
        constant: Tensor = attrgetter(node.target)(module).detach().double()
        return constant

    def store(name: str, constant: Tensor) -> Node:
        module.register_buffer(name, constant.float())
        return graph.get_attr(name)

    for node in graph.find_nodes(op="call_function", target=aten.batch_norm.default):
        source, weight, bias, mean, variance, _, _, epsilon, _ = node.args
        if None in (weight, bias, mean) or node.meta["val"].ndim != 4:
            continue
        scale = value(weight) / (value(variance) + epsilon).sqrt()
        shift = value(bias) - value(mean) * scale
        is_own_conv = source.target == aten.conv2d.default and len(source.users) == 1
        if is_own_conv and all(it.op == "get_attr" for it in source.all_input_nodes[1:]):
            pixels, kernel, offset, *rest = (*source.args, None)[: max(len(source.args), 3)]
            with graph.inserting_before(source):
                kernel = store(f"{node.name}_kernel", value(kernel) * scale.view(-1, 1, 1, 1))
                offset = store(f"{node.name}_offset", shift + (value(offset) * scale if offset else 0))
            source.args = (pixels, kernel, offset, *rest)
        else:
            with graph.inserting_before(node):
                terms = (
                    store(f"{node.name}_shift", shift.view(-1, 1, 1)),
                    store(f"{node.name}_scale", scale.view(-1, 1, 1)),
                )
                source = graph.call_function(aten.addcmul.default, (terms[0], source, terms[1]))
        node.replace_all_uses_with(source)
        graph.erase_node(node)
    module.recompile()
    return module
