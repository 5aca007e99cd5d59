"""Where a bag's instances lie."""

from dataclasses import dataclass

import torch
from torch import Tensor

from milpe.models.aggregators import IGNORED


@dataclass(frozen=True)
class Layout:
    """A grid filled row by row. A list is one row, which goes on past `columns` where a bag is longer."""

    rows: int = 1
    columns: int = 16
    has_coordinates: bool = False
    """Whether each instance's features end in its x and y. Each bag is then scaled to fit the grid."""

    @property
    def cells(self) -> int:
        return self.rows * self.columns

    def places(self, bags: Tensor, mask: Tensor) -> Tensor:
        """Each instance's row and column: `(bags, n, 2)`, or `(n, 2)` where all bags share them."""
        if self.has_coordinates:
            places = torch.cat([bags[..., -1:], bags[..., -2:-1]], -1)
            places = (places - places.where(mask[..., None], -IGNORED).amin(1, keepdim=True)) * mask[..., None]
            return places * (self.columns - 1) / places.amax((1, 2), keepdim=True).clamp(min=1e-6)
        index = torch.arange(bags.shape[1], device=bags.device)
        row = index // self.columns if self.rows > 1 else index * 0
        return torch.stack([row, index - row * self.columns], -1).float()

    def nearest_cells(self, places: Tensor) -> Tensor:
        row, column = (places + 0.499).long().unbind(-1)  # just off the half, where evenly spaced places often lie
        return row.clamp(max=self.rows - 1) * self.columns + column.clamp(max=self.columns - 1)
