"""Chooses the value of one integer step for each channel of each quantised tensor."""

from typing import NamedTuple

import numpy as np

from milpe_export.int8.calibration import Statistics
from milpe_export.int8.graph import Graph, Layer
from milpe_runtime.arrays import Floats

_MARGIN = 8
_QUIETEST = 0.2
_ONES_PLANE = 16  # the integer that the stem's plane of ones becomes, which brings its weights near the pixels'


class Levels(NamedTuple):
    """A channel's integer `q` stands for `origin + q * step`."""

    step: Floats
    origin: Floats
    signed: bool = False

    def rounded(self, values: Floats) -> Floats:
        limits = (-128, 127) if self.signed else (0, 255)
        result: Floats = self.origin + np.rint((values - self.origin) / self.step).clip(*limits) * self.step
        return result


def input_levels(
    graph: Graph, layer: Layer, statistics: Statistics, streams: dict[str, Levels], symmetric: bool
) -> Levels:
    """Channels are equalised: each fills the integers, and the weights take up the difference."""
    low, high = statistics.lowest[layer.source], statistics.highest[layer.source]
    zeros = np.zeros_like(low)
    if layer.reads_pixels:
        return Levels(np.where((low == 1) & (high == 1), 1 / _ONES_PLANE, 1).astype(np.float32), zeros, signed=True)
    signed = symmetric or bool(low.min() < 0)
    reach = np.maximum(high, -low)
    # A channel that hardly woke during calibration may yet do so.
    reach = np.maximum(reach, _QUIETEST * np.median(reach) + 1e-4 * reach.max() + 1e-12)
    step = _headroom(statistics.places[layer.source]) * reach / (127 if signed else 255)
    if streams and (norm := graph.norm_before(layer)):
        # Where one step of the stream is a whole number of these, the second rounding adds no noise.
        incoming = np.abs(norm.slope) * np.concatenate([streams[piece].step for piece in norm.pieces])
        multiple = np.floor(incoming / step + 0.1)
        step = np.where(multiple >= 1, incoming / np.maximum(multiple, 1), step)
    return Levels(step.astype(np.float32), zeros, signed)


def mean_input_error(
    graph: Graph, layer: Layer, statistics: Statistics, streams: dict[str, Levels], levels: Levels
) -> Floats:
    """For each channel. Over a flat region every pixel rounds the same way, so the errors do not cancel."""
    if norm := graph.norm_before(layer):
        pieces = [statistics.samples[piece] for piece in norm.pieces]
        stored = (
            [streams[name].rounded(it) for name, it in zip(norm.pieces, pieces, strict=True)] if streams else pieces
        )
        exact, arriving = (np.maximum(np.concatenate(it, 1) * norm.slope + norm.shift, 0) for it in (pieces, stored))
    else:
        exact = arriving = statistics.samples[layer.source]
    error: Floats = (levels.rounded(arriving) - exact).mean(0)
    return error


def _headroom(places: int) -> float:
    """Clipping does far more harm than rounding, and a small map's calibration has seen few of its extremes."""
    return float(1 + min(_MARGIN / places**0.5, 0.6))


def stream_levels(graph: Graph, statistics: Statistics) -> dict[str, Levels]:
    """Values that every reader's ReLU turns to zero need no integers of their own."""
    floors = {piece: np.full_like(statistics.lowest[piece], np.inf) for piece in graph.pieces}
    for norm in graph.norms.values():
        low, high = (
            np.concatenate([it[piece] for piece in norm.pieces]) for it in (statistics.lowest, statistics.highest)
        )
        with np.errstate(divide="ignore", invalid="ignore"):
            cut = np.where(norm.slope > 0, -norm.shift / norm.slope, -np.inf)
        swing = np.abs(norm.slope) * (high - low)
        cut[swing < 1e-3 * swing.max()] = np.inf  # training switched these channels off
        ends = np.cumsum([len(floors[piece]) for piece in norm.pieces])
        for piece, part in zip(norm.pieces, np.split(cut, ends[:-1]), strict=True):
            floors[piece] = np.minimum(floors[piece], part)
    levels = {}
    for piece, floor in floors.items():
        low, high = statistics.lowest[piece], statistics.highest[piece]
        spare = (_headroom(statistics.places[piece]) - 1) * (high - low) + 1e-6 * (high - low).max() + 1e-20
        pool, before = graph.chain_to(piece, 2)
        ceiling = graph.constants[before.input[1]].ravel() if before.op_type == "Min" else np.inf
        is_rectified = pool.op_type == "MaxPool" and before.op_type in ("Min", "Relu")
        top = np.minimum(high + spare, ceiling)
        low = np.clip(floor, np.maximum(low - spare, 0 if is_rectified else -np.inf), (low + top) / 2)
        levels[piece] = Levels(np.maximum(top - low, 1e-20) / 255, low)
    return levels
