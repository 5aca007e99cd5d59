"""Exact rewrites of a traced head, which leave it one matrix product over the raw features.

They match operators rather than modules, so a new aggregator gains from them without being known here.
"""

from collections.abc import Callable
from operator import attrgetter, getitem
from typing import Any, cast

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

aten = torch.ops.aten
_POOLING = "bn,bnd->bd"
_MAX_FOLDED_SHIFT = 50  # in standard deviations; past this, FP32 would lose the signal in the cancellation


def rewrite_head(module: GraphModule) -> GraphModule:
    rewriter = _Rewriter(module)
    for node in module.graph.find_nodes(op="call_function", target=aten.add.Tensor):
        rewriter.standardise_in_tables(node)
    for rewrite in (rewriter.project_before_pooling, rewriter.merge_siblings, rewriter.absorb_input):
        for node in module.graph.find_nodes(op="call_function", target=aten.linear.default):
            if node.users and rewriter.is_constant_linear(node):
                with module.graph.inserting_before(node):
                    rewrite(node)
        module.graph.eliminate_dead_code()
    module.recompile()
    return module


def _calls(node: Any, target: Callable[..., Any]) -> bool:
    return isinstance(node, Node) and node.target == target


class _Rewriter:
    def __init__(self, module: GraphModule) -> None:
        self.module = module

    def is_constant_linear(self, node: Node) -> bool:
        return _calls(node, aten.linear.default) and all(it.op == "get_attr" for it in node.all_input_nodes[1:])

    def standardise_in_tables(self, node: Node) -> None:
        """((x - c)·s)·G[i] + B[i] = x·(s·G)[i] + (B - c·s·G)[i], which halves the passes over the bag."""
        product: Any = node.args[0]
        if not (_calls(product, aten.mul.Tensor) and _calls(scaled := product.args[0], aten.mul.Tensor)):
            return
        centred, gains, shifts = scaled.args[0], product.args[1], cast(Any, node.args[1])
        is_looked_up = all(_calls(it, aten.index.Tensor) and len(it.users) == 1 for it in (gains, shifts))
        if not (is_looked_up and _calls(centred, aten.sub.Tensor) and gains.args[1] == shifts.args[1]):
            return
        centre, scale = (self._vector(it.args[1], gains.meta["val"]) for it in (centred, scaled))
        if centre is None or scale is None or len(product.users) > 1 or not self._shift_is_small(centred, scale):
            return
        with self.module.graph.inserting_before(gains):
            table = self._call(aten.mul.Tensor, gains.args[0], self._store(scale))
        with self.module.graph.inserting_before(shifts):
            offsets = self._call(
                aten.sub.Tensor, shifts.args[0], self._call(aten.mul.Tensor, table, self._store(centre))
            )
        gains.args, shifts.args, product.args = (
            (table, gains.args[1]),
            (offsets, shifts.args[1]),
            (centred.args[0], gains),
        )

    def project_before_pooling(self, node: Node) -> None:
        """W(Σ a·h) + b = Σ a·(W h) + b, so the wide pooled vector is never formed."""
        pooled: Any = node.args[0]
        if not (_calls(pooled, aten.einsum.default) and pooled.args[0] == _POOLING and len(pooled.users) == 1):
            return
        attention, instances = pooled.args[1]
        weight, bias = self._parameters(node)
        if 4 * weight.shape[0] > weight.shape[1]:
            return
        weighted = self._call(
            aten.mul.Tensor,
            self._call(aten.unsqueeze.default, attention, -1),
            self._linear(instances, weight, torch.zeros_like(bias)),
        )
        total = self._call(aten.sum.dim_IntList, weighted, [1])
        node.replace_all_uses_with(self._call(aten.add.Tensor, total, self._store(bias)))

    def merge_siblings(self, node: Node) -> None:
        """Linear layers that read the same tensor become one."""
        source: Any = node.args[0]
        siblings = [user for user in source.users if user.users and self.is_constant_linear(user)]
        if len(siblings) < 2:
            return
        weights, biases = zip(*map(self._parameters, siblings), strict=True)
        merged = self._linear(source, torch.cat(weights), torch.cat(biases))
        parts = self._call(aten.split_with_sizes.default, merged, [len(bias) for bias in biases], -1)
        for index, sibling in enumerate(siblings):
            sibling.replace_all_uses_with(self._call(getitem, parts, index))

    def absorb_input(self, node: Node) -> None:
        node.replace_all_uses_with(self._through(node.args[0], *self._parameters(node)))

    def _through(self, source: Any, weight: Tensor, bias: Tensor) -> Node:
        """`linear(source)`, with standardisation folded into the weights and W·[h, e] split into W₁h + W₂e."""
        vector = self._vector(source.args[1], weight) if len(source.args) == 2 and not source.kwargs else None
        if vector is not None and _calls(source, aten.mul.Tensor) and self._shift_is_small(source.args[0], vector):
            return self._through(source.args[0], weight * vector, bias)
        if vector is not None and _calls(source, aten.sub.Tensor):
            return self._through(source.args[0], weight, bias - (weight.double() @ vector.double()).float())
        if _calls(source, aten.cat.default) and source.args[1:] == (-1,) and len(source.args[0]) == 2:
            features, shared = source.args[0]
            if _calls(shared, aten.expand.default):  # the same for every bag, so it is projected once
                width = features.meta["val"].shape[-1]
                own = self._through(features, weight[:, :width], bias)
                # All of the bias joins the position term, so the wrapper adds no pass over the bag.
                bias = self._parameters(own)[1] if _calls(own, aten.linear.default) else torch.zeros_like(bias)
                own.args = own.args[:2]
                return self._call(aten.add.Tensor, own, self._linear(shared.args[0], weight[:, width:], bias))
        return self._linear(source, weight, bias)

    def _shift_is_small(self, source: Any, scale: Tensor) -> bool:
        shift = self._vector(source.args[1], scale) if _calls(source, aten.sub.Tensor) else None
        return shift is None or bool((shift * scale).abs().max() < _MAX_FOLDED_SHIFT)

    def _vector(self, node: Any, like: Tensor) -> Tensor | None:
        """The node's value, if it is a constant with one entry for each feature."""
        is_constant = isinstance(node, Node) and node.op == "get_attr"
        return self._value(node) if is_constant and self._value(node).shape == like.shape[-1:] else None

    def _value(self, node: Any) -> Tensor:
        value: Tensor = attrgetter(node.target)(self.module).detach()
        return value

    def _parameters(self, linear: Node) -> tuple[Tensor, Tensor]:
        weight, *bias = (self._value(node) for node in linear.args[1:] if node is not None)
        return weight, bias[0] if bias else weight.new_zeros(len(weight))

    def _linear(self, source: Node, weight: Tensor, bias: Tensor) -> Node:
        return self._call(aten.linear.default, source, self._store(weight), self._store(bias) if bias.any() else None)

    def _store(self, value: Tensor) -> Node:
        name = f"folded_{len(list(self.module.buffers(recurse=False)))}"
        self.module.register_buffer(name, value.contiguous().clone())
        return self.module.graph.get_attr(name)

    def _call(self, target: Callable[..., Any], *args: Any) -> Node:
        return self.module.graph.call_function(target, args)
