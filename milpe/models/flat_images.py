"""The MIPL benchmarks' extractor, for instances that are 28 x 28 images laid out as vectors."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

SIDE = 28
_STRETCH = _SHIFT = 0.15


class FlatImages(nn.Module):
    """It lies inside the head, as such bags have no grid: to the runtime they are ready features."""

    output_width = 800

    def __init__(self, augment: bool) -> None:
        super().__init__()
        self.augment = augment
        self.network = nn.Sequential(
            *(nn.Conv2d(1, 20, 5), nn.MaxPool2d(2), nn.BatchNorm2d(20), nn.ReLU()),
            *(nn.Conv2d(20, 50, 5), nn.MaxPool2d(2), nn.BatchNorm2d(50), nn.ReLU()),
            nn.Flatten(),
        )

    def forward(self, bags: Tensor, mask: Tensor) -> Tensor:
        if not self.training:
            features: Tensor = self.network(bags.reshape(-1, 1, SIDE, SIDE))
            return features.reshape(mask.shape[0], mask.shape[1], self.output_width)
        images = bags[mask].view(-1, 1, SIDE, SIDE)  # padding must not enter the norms' statistics
        return scatter(self.network(warp(images) if self.augment else images), mask)


def scatter(features: Tensor, mask: Tensor) -> Tensor:
    """The real instances' features, back in their padded bags."""
    return features.new_zeros(*mask.shape, features.shape[1], dtype=torch.float32).index_put((mask,), features.float())


def warp(patches: Tensor) -> Tensor:
    """A small random affine map for each."""
    reach = patches.new_tensor([_STRETCH, _STRETCH, _SHIFT], dtype=torch.float32)
    maps = torch.eye(2, 3, device=reach.device) + reach * (2 * torch.rand(len(patches), 2, 3, device=reach.device) - 1)
    with torch.autocast(reach.device.type, enabled=False):
        grid = F.affine_grid(maps, list(patches.shape), align_corners=False)
        return F.grid_sample(patches.float(), grid, padding_mode="border", align_corners=False)
