"""TransMIL (Shao et al., 2021): two attention layers round a convolution over the instances laid out as a square."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from milpe.models.aggregators import MAX_PAIRED_INSTANCES, Aggregator, Pooled, masked_softmax
from milpe.models.nystrom import NystromAttention


class TransMIL(Aggregator):
    order_free = False
    trains_in_bf16 = False  # the pseudo-inverse needs more digits

    def __init__(self, width: int, outputs: int, hidden: int = 128, exact: bool = False, ppeg: bool = True) -> None:
        """`exact` replaces Nyström attention with the standard kind."""
        super().__init__()
        if hidden % 8:
            raise ValueError("hidden must be a multiple of the 8 heads")
        attention = ExactAttention if exact else NystromAttention
        if exact:
            self.max_instances = MAX_PAIRED_INSTANCES
        self.embed = nn.Linear(width, hidden)
        self.class_token = nn.Parameter(torch.randn(1, 1, hidden))
        self.first_norm, self.first = nn.LayerNorm(hidden), attention(hidden)
        self.ppeg = PPEG(hidden) if ppeg else None
        self.second_norm, self.second = nn.LayerNorm(hidden), attention(hidden)
        self.classifier = nn.Sequential(nn.LayerNorm(hidden), nn.Linear(hidden, outputs))

    def forward(self, features: Tensor, mask: Tensor) -> Pooled:
        bags, n = mask.shape
        # Each bag fills its own square by repeating its first instances; the batch is as long as the largest.
        sizes = mask.sum(1, keepdim=True)
        sides, largest_side = sizes.float().sqrt().ceil().long(), math.ceil(n**0.5)
        cells = torch.arange(largest_side * largest_side, device=mask.device)
        squared = _take(self.embed(features).relu(), cells % sizes)
        tokens = torch.cat([self.class_token.expand(bags, -1, -1), squared], 1)
        token_mask = torch.cat([mask[:, :1], cells < sides * sides], 1)

        tokens = tokens + self.first(self.first_norm(tokens), token_mask)[0]
        if self.ppeg:
            tokens = torch.cat([tokens[:, :1], self.ppeg(tokens[:, 1:], sides, largest_side)], 1)
        update, scores = self.second(self.second_norm(tokens), token_mask, first_only=True)
        instance_scores = scores.index_select(-1, torch.arange(1, n + 1, device=mask.device))
        attention = masked_softmax(instance_scores, mask[:, None]).mean(1)
        return Pooled(self.classifier(tokens[:, 0] + update[:, 0]), attention)


class ExactAttention(nn.Module):
    """Called like `NystromAttention`."""

    def __init__(self, width: int, heads: int = 8) -> None:
        super().__init__()
        self.heads, self.project, self.output = heads, nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, tokens: Tensor, mask: Tensor, first_only: bool = False) -> tuple[Tensor, Tensor]:
        q, k, v = self.project(tokens).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4).unbind()
        scores = (q[:, :, :1] if first_only else q) * q.shape[-1] ** -0.5 @ k.mT
        mixed = masked_softmax(scores, mask[:, None, None]) @ v
        return self.output(mixed.transpose(1, 2).flatten(2)), scores[:, :, 0]


class PPEG(nn.Module):
    """The pyramid position encoding generator: the grid plus its depthwise convolutions of sizes 7, 5 and 3."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.convolutions: Any = nn.ModuleList(nn.Conv2d(width, width, size, groups=width) for size in (7, 5, 3))

    def forward(self, tokens: Tensor, sides: Tensor, largest_side: int) -> Tensor:
        """Each bag's square lies in the top left corner of the largest, with zeros round it."""
        cells = torch.arange(tokens.shape[1], device=tokens.device)
        line = torch.arange(largest_side, device=tokens.device)
        row, column, side = line[:, None], line, sides[..., None]
        inside = (row < side) & (column < side)
        bag = torch.arange(tokens.shape[0], device=tokens.device)[:, None]
        grid = tokens[bag[..., None], (row * side + column) * inside] * inside[..., None]

        # The three convolutions add up to one.
        weight: Any = sum(F.pad(conv.weight, (margin,) * 4) for margin, conv in enumerate(self.convolutions))
        bias: Any = sum(conv.bias for conv in self.convolutions)
        mixed = F.conv2d(grid.permute(0, 3, 1, 2), weight, bias, padding=3, groups=tokens.shape[2])
        mixed_tokens: Tensor = mixed.permute(0, 2, 3, 1)[bag, cells // sides % sides, cells % sides]
        return tokens + mixed_tokens


def _take(tokens: Tensor, index: Tensor) -> Tensor:
    return tokens[torch.arange(tokens.shape[0], device=tokens.device)[:, None], index]
