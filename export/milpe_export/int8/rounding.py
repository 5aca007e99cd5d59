"""Rounds a layer's weights to 8 bits so that its outputs, rather than the weights, change least."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from milpe_runtime.arrays import Floats

_DAMPING = 0.003
_BLOCK = 64


class Rounded(NamedTuple):
    weight: NDArray[np.int8]
    scale: Floats
    """For each output."""
    shift: Floats
    """What the bias must gain for the outputs to keep their mean."""


def round_weights(weight: Floats, mean: Floats, covariance: Floats) -> Rounded:
    """`weight` is `(outputs, inputs)`. Each input's rounding error is made up for by the inputs that correlate with
    it and are still to be rounded, as in GPTQ (Frantar et al., 2023)."""
    scale = np.maximum(np.abs(weight).max(1) / 127, 1e-12).astype(np.float32)
    order = np.argsort(-covariance.diagonal(), kind="stable")
    spread = _error_spread(covariance[order][:, order])
    steps = np.ascontiguousarray((weight / scale[:, None]).T[order], np.float32)
    for start in range(0, len(steps), _BLOCK):
        end = min(start + _BLOCK, len(steps))
        errors = np.empty_like(steps[start:end])
        for row in range(start, end):
            wanted = steps[row] - spread[start:row, row] @ errors[: row - start]
            steps[row] = np.rint(wanted).clip(-127, 127)
            errors[row - start] = wanted - steps[row]
        torch.from_numpy(steps[end:]).addmm_(
            torch.from_numpy(spread[start:end, end:]).T, torch.from_numpy(errors), alpha=-1
        )
    whole = steps[np.argsort(order)].T.astype(np.int8)
    return Rounded(whole, scale, ((weight - whole * scale[:, None]) * mean).sum(1))


def _error_spread(covariance: Floats) -> Floats:
    """The upper Cholesky factor of the inverse, with a diagonal of ones."""
    damped = torch.from_numpy(covariance).double().flip(0, 1)
    damped.diagonal().add_(_DAMPING * damped.diagonal().mean() + 1e-3)
    factor = torch.linalg.cholesky(damped).flip(0, 1).float()
    inverse = torch.linalg.solve_triangular(factor, torch.eye(len(factor)), upper=True)
    spread: Floats = (inverse / inverse.diagonal()[:, None]).numpy()
    return spread
