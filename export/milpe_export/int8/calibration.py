"""Runs the FP32 extractor on training patches, and keeps the statistics that quantisation needs."""

import copy
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnxruntime
import torch
import torch.nn.functional as F
from onnx import helper
from torch import Tensor

from milpe_export.int8.graph import Graph, Layer, attributes
from milpe_export.progress import progress
from milpe_runtime.arrays import Floats, Pixels
from milpe_runtime.concurrency import usable_cores
from milpe_runtime.engines.onnx_cpu import session_options

_PIXELS_A_STEP = 512**2
_WINDOW_SAMPLES, _VALUE_SAMPLES = 12_000, 3000


@dataclass(frozen=True)
class Statistics:
    features: Floats
    lowest: dict[str, Floats]
    highest: dict[str, Floats]
    """By tensor, for each channel."""
    samples: dict[str, Floats]
    """By tensor, its channels at random places."""
    places: dict[str, int]
    """By tensor, how many values a channel has for one patch."""
    means: dict[str, Floats]
    covariances: dict[str, Floats]
    """By layer, of the window of inputs that gives one output."""
    work: dict[str, int]
    """By layer, its multiplications for one step."""


def calibrate(graph: Graph, patches: Pixels) -> Statistics:
    channels_last = {layer.source for layer in graph.layers.values() if not layer.is_convolution}
    names = list(dict.fromkeys([*(layer.source for layer in graph.layers.values()), *graph.pieces]))
    session = tapped_session(graph, names)
    steps = np.array_split(patches, min(-(-patches[:, 0].size // _PIXELS_A_STEP), len(patches)))
    lows, highs, samples = defaultdict(list), defaultdict(list), defaultdict(list)
    normed = {layer.source for layer in graph.layers.values() if graph.norm_before(layer)}
    features = []
    moments = {name: _Moments(layer.weight[0].size) for name, layer in graph.layers.items()}
    random = torch.Generator().manual_seed(0)

    def draw(tensor: Tensor, axes: int, total: int) -> Tensor:
        count = -(-total // len(steps))
        return tensor[tuple(torch.randint(size, [count], generator=random) for size in tensor.shape[:axes])]

    for step in progress(steps, "calibrating", unit="step"):
        found, *tapped = session.run(["features", *names], {"patches": step})
        features.append(found)
        tensors = dict(zip(names, map(torch.from_numpy, tapped), strict=True))
        for name, tensor in tensors.items():
            values = tensor.reshape(1, -1, tensor.shape[-1]).mT if name in channels_last else tensor.flatten(2)
            lows[name].append(values.amin((0, 2)).numpy())
            highs[name].append(values.amax((0, 2)).numpy())
            if name not in normed:  # those follow from their pieces
                samples[name].append(draw(values.mT, 2, _VALUE_SAMPLES).numpy())
        work = {}
        for name, layer in graph.layers.items():
            windows = _windows(layer, tensors[layer.source])
            moments[name].add(draw(windows, 3, _WINDOW_SAMPLES).flatten(1))
            work[name] = windows.numel() * len(layer.weight)
    return Statistics(
        np.concatenate(features),
        {name: np.min(values, 0) for name, values in lows.items()},
        {name: np.max(values, 0) for name, values in highs.items()},
        {name: np.concatenate(values) for name, values in samples.items()},
        {name: tensor[0].numel() // len(lows[name][0]) for name, tensor in tensors.items()},
        {name: it.mean.numpy() for name, it in moments.items()},
        {name: it.covariance().numpy() for name, it in moments.items()},
        work,
    )


def tapped_session(graph: Graph, names: list[str]) -> Any:
    model = copy.deepcopy(graph.model)
    model.graph.output.extend(map(helper.make_empty_tensor_value_info, names))
    options = session_options(usable_cores())
    return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


def _windows(layer: Layer, source: Tensor) -> Tensor:
    """A view: three axes that place an output, then the inputs that give it, laid out like the layer's weights."""
    if not layer.is_convolution:
        return source.reshape(1, 1, -1, source.shape[-1])
    settings = attributes(layer.node)
    top, left, bottom, right = settings.get("pads", [0] * 4)
    source = F.pad(source, (left, right, top, bottom)) if top + left + bottom + right else source
    strides, gaps = settings.get("strides", (1, 1)), settings.get("dilations", (1, 1))
    for axis, size, stride, gap in zip((2, 3), layer.weight.shape[2:], strides, gaps, strict=True):
        source = source.unfold(axis, (size - 1) * gap + 1, stride)[..., ::gap]
    return source.permute(0, 2, 3, 1, 4, 5)


class _Moments:
    """Sums are taken about the first samples' mean, so that FP32 keeps a small variance beside a large mean."""

    def __init__(self, width: int) -> None:
        self._origin, self._total, self._count = torch.zeros(width), torch.zeros(width), 0
        self._products = torch.zeros(width, width)

    def add(self, samples: Tensor) -> None:
        if not self._count:
            self._origin = samples.mean(0)
        samples = samples - self._origin
        self._count += len(samples)
        self._total += samples.sum(0)
        self._products.addmm_(samples.T, samples)

    @property
    def mean(self) -> Tensor:
        return self._origin + self._total / self._count

    def covariance(self) -> Tensor:
        """Call it once: it works in place."""
        return self._products.div_(self._count).addr_(self._total, self._total, alpha=-1 / self._count**2)
