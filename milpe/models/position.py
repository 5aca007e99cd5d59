"""Position encodings. Each maps a bag to a bag, and knows no aggregator."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from milpe.models.layout import Layout

BASE = 1000  # as Krishnamoorthy and Wiens ran it; the transformer paper that they cite has 10,000


class NoPosition(nn.Module):
    """`forward` takes features `(bags, n, width)`, their mask, and their `Layout.places`."""

    reads_places = False

    def __init__(self, width: int, layout: Layout) -> None:
        super().__init__()
        self.layout, self.output_width = layout, width

    def forward(self, features: Tensor, mask: Tensor, places: Tensor) -> Tensor:
        return features


class Sinusoidal(NoPosition):
    """Appends e_p to instance p, where e_p[2j] = sin(p·ω_j), e_p[2j+1] = cos(p·ω_j) and ω_j = BASE^(-2j/width)."""

    axes = 1
    frequencies: Tensor

    def __init__(self, width: int, layout: Layout) -> None:
        super().__init__(width, layout)
        steps = torch.arange(0, width, 2 * self.axes).double()
        self.register_buffer("frequencies", (BASE ** (-steps / width)).float())
        self.output_width = width + 2 * self.axes * len(steps)

    def forward(self, features: Tensor, mask: Tensor, places: Tensor) -> Tensor:
        return self._append(features, torch.arange(features.shape[1], device=features.device).float().unsqueeze(1))

    def _append(self, features: Tensor, positions: Tensor) -> Tensor:
        angles = positions.unsqueeze(-1) * self.frequencies
        code = torch.stack([angles.sin(), angles.cos()], -1).flatten(-3)
        return torch.cat([features, code if code.ndim == 3 else code.expand(features.shape[0], -1, -1)], -1)


class Sinusoidal2d(Sinusoidal):
    """Half of the code is for the row, and half for the column."""

    axes, reads_places = 2, True

    def forward(self, features: Tensor, mask: Tensor, places: Tensor) -> Tensor:
        return self._append(features, places)


class Relative(NoPosition):
    """Adds its neighbours to each instance, h_p + Σ_o w_o ⊙ h_(p+o), with weights for each direction and feature.

    Neighbours are those in the list or on the grid. With coordinates, they are the means of the adjacent cells.
    """

    reads_places = True

    def __init__(self, width: int, layout: Layout) -> None:
        super().__init__(width, layout)
        self.weight = nn.Parameter(torch.zeros(width, 1, 3 if layout.rows > 1 else 1, 3))

    def forward(self, features: Tensor, mask: Tensor, places: Tensor) -> Tensor:
        if self.layout.rows == 1:
            return features + self._neighbours((features * mask[..., None])[:, None])[:, 0]
        cells = torch.arange(self.layout.cells, device=mask.device)
        is_inside = ((self.layout.nearest_cells(places)[..., None] == cells) & mask[..., None]).float()
        means = (is_inside / is_inside.sum(1, keepdim=True).clamp(min=1)).mT @ features
        return features + is_inside @ self._neighbours(means.unflatten(1, (self.layout.rows, -1))).flatten(1, 2)

    def _neighbours(self, grid: Tensor) -> Tensor:
        mixed = F.conv2d(grid.permute(0, 3, 1, 2), self.weight, padding="same", groups=len(self.weight))
        return mixed.permute(0, 2, 3, 1)


class Modulated(NoPosition):
    """Each cell rescales and shifts each feature, h ⊙ (1 + g_p) + b_p, so a feature can mean one thing here and
    another there. It starts as no encoding at all."""

    reads_places = True

    def __init__(self, width: int, layout: Layout) -> None:
        super().__init__(width, layout)
        self.gain, self.shift = (nn.Parameter(torch.zeros(layout.cells, width)) for _ in range(2))

    def forward(self, features: Tensor, mask: Tensor, places: Tensor) -> Tensor:
        cells = self.layout.nearest_cells(places)
        return features * (1 + self.gain)[cells] + self.shift[cells]
