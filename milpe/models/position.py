"""Position encodings. Each is built as `Encoding(width)`, maps a bag to a bag, and knows no aggregator."""

import torch
from torch import Tensor, nn

BASE = 1000  # as Krishnamoorthy and Wiens ran it; the transformer paper that they cite has 10,000


class NoPosition(nn.Identity):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.output_width = width


class Sinusoidal(nn.Module):
    """Appends e_p to instance p, where e_p[2j] = sin(p·ω_j), e_p[2j+1] = cos(p·ω_j) and ω_j = BASE^(-2j/width)."""

    frequencies: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("frequencies", (BASE ** (-torch.arange(0, width, 2).double() / width)).float())
        self.output_width = width + 2 * len(self.frequencies)

    def forward(self, features: Tensor) -> Tensor:
        angles = torch.arange(features.shape[1], device=features.device).float().unsqueeze(1) * self.frequencies
        code = torch.stack([angles.sin(), angles.cos()], -1).reshape(-1, 2 * len(self.frequencies))
        return torch.cat([features, code.expand(features.shape[0], -1, -1)], -1)
