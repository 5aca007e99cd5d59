"""PL-AGGD (Wang et al., 2019): a similarity graph, the confidences and a kernel regression are fitted in turn."""

from collections.abc import Callable

import torch
from torch import Tensor

from milpe_runtime.arrays import Floats

_NEIGHBOURS, _ROUNDS, _RIDGE, _STEPS = 10, 10, 0.05, 150


def aggd_scores(train: Floats, candidates: Floats, test: Floats) -> Floats:
    x, allowed = torch.tensor(train).double(), torch.tensor(candidates) > 0
    unit = torch.nn.functional.normalize(x)
    near = torch.cdist(unit, unit).fill_diagonal_(torch.inf).topk(min(_NEIGHBOURS, len(x) - 1), largest=False).indices
    width = torch.pdist(x).mean()

    def kernel(points: Tensor) -> Tensor:
        return (-torch.cdist(points, x).square() / (2 * width**2)).exp()

    inverse = torch.linalg.inv(kernel(x) + _RIDGE * torch.eye(len(x)))

    def regress(points: Tensor, confidences: Tensor) -> Tensor:
        bias = inverse.sum(0) @ confidences / inverse.sum()
        scores: Tensor = kernel(points) @ inverse @ (confidences - bias) + bias
        return scores

    confidences = _confidences(_graph(unit, near), allowed, None)
    for _ in range(_ROUNDS):
        confidences = _confidences(_graph(torch.cat([unit, confidences], 1), near), allowed, regress(x, confidences))
    return regress(torch.tensor(test).double(), confidences).float().numpy()


def _graph(points: Tensor, near: Tensor) -> Tensor:
    """Each point as a convex combination of its neighbours."""
    offsets = points[near] - points[:, None]
    gram = offsets @ offsets.mT
    steepness = torch.linalg.eigvalsh(gram)[:, -1:] + 1e-12
    weights = minimise_on_simplex(lambda it: (gram @ it[..., None])[..., 0] / steepness, torch.ones_like(near).bool())
    return torch.zeros(len(near), len(near), dtype=weights.dtype).scatter(1, near, weights)


def _confidences(graph: Tensor, allowed: Tensor, predicted: Tensor | None) -> Tensor:
    residual = torch.eye(len(graph)) - graph
    curvature = residual.T @ residual + (0 if predicted is None else torch.eye(len(graph)))
    steepness = torch.linalg.eigvalsh(curvature)[-1]
    return minimise_on_simplex(
        lambda it: (curvature @ it - (0 if predicted is None else predicted)) / steepness, allowed
    )


def minimise_on_simplex(step: Callable[[Tensor], Tensor], allowed: Tensor) -> Tensor:
    """Accelerated projected descent. Rows sum to 1 and are 0 where not allowed; `step` is gradient over curvature."""
    point = ahead = allowed.double() / allowed.sum(1, keepdim=True)
    for count in range(_STEPS):
        wanted = (ahead - step(ahead)).where(allowed, -1e9)
        level = ((wanted.sort(1, descending=True).values.cumsum(1) - 1) / torch.arange(1, allowed.shape[1] + 1)).amax(1)
        previous, point = point, (wanted - level[:, None]).clamp(min=0)
        ahead = point + count / (count + 3) * (point - previous)
    return point
