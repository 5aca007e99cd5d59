"""Nyström self-attention (Xiong et al., 2021), for padded batches in which each bag has its own length."""

import torch
from torch import Tensor, nn

from milpe.models.aggregators import masked_softmax

_TAPS = 33
_ITERATIONS = 6


class NystromAttention(nn.Module):
    """The method puts zero rows in front of a sequence until its length is a multiple of the landmark count.

    Their number differs from bag to bag, so they are accounted for rather than stored: they have zero queries, keys
    and values, and only enter the landmarks' means and the denominator of one softmax. In a short sequence most
    landmarks are such rows, so one stands for all that the batch has in common.
    """

    def __init__(self, width: int, heads: int = 8, dropout: float = 0.1) -> None:
        super().__init__()
        self.heads, self.landmarks = heads, width // 2
        self.project = nn.Linear(width, 3 * width, bias=False)
        self.residual = nn.Conv2d(heads, heads, (_TAPS, 1), padding=(_TAPS // 2, 0), groups=heads, bias=False)
        self.output = nn.Sequential(nn.Linear(width, width), nn.Dropout(dropout))

    def forward(self, tokens: Tensor, mask: Tensor, first_only: bool = False) -> tuple[Tensor, Tensor]:
        """The attended tokens (or only the first), and the first token's exact scores `(bags, heads, tokens)`."""
        projected = self.project(tokens * mask[..., None]).unflatten(-1, (3, self.heads, -1))
        q, k, v = projected.permute(2, 0, 3, 1, 4).unbind()
        q = q * q.shape[-1] ** -0.5

        length = mask.sum(1, keepdim=True)
        segment = (length + self.landmarks - 1) // self.landmarks
        zero_rows = segment * self.landmarks - length
        owner = (torch.arange(tokens.shape[1], device=tokens.device) + zero_rows) // segment
        kept = torch.sym_min(self.landmarks, tokens.shape[1] + 1)
        numbers = torch.arange(kept, device=tokens.device) + (self.landmarks - kept)
        copies = torch.where(numbers == numbers[:1], numbers + 1, 1).float()
        is_member = owner[:, None] == numbers[:, None]
        averaging = (is_member.float() / segment[..., None].float())[:, None]
        q_landmarks, k_landmarks = averaging @ q, averaging @ k

        # One more key with score log(count) stands for all the zero rows.
        scores = q_landmarks @ k.mT
        zero_score = zero_rows.float().clamp(min=1).log()[:, None, None].expand(-1, self.heads, kept, 1)
        key_mask = torch.cat([zero_rows > 0, mask], 1)[:, None, None]
        from_tokens = masked_softmax(torch.cat([zero_score, scores], -1), key_mask)[..., 1:]
        rows = slice(0, 1) if first_only else slice(None)
        to_tokens = (q[:, :, rows] @ k_landmarks.mT + copies.log()).softmax(-1)
        between = (q_landmarks @ k_landmarks.mT + copies.log()).softmax(-1)

        mixed = to_tokens @ (_pseudo_inverse(between, copies) @ (from_tokens @ v)) + self.residual(v)[:, :, rows]
        return self.output(mixed.transpose(1, 2).flatten(2)), (q[:, :, :1] @ k.mT).squeeze(2)


def _pseudo_inverse(a: Tensor, copies: Tensor) -> Tensor:
    """The first guess is scaled for each bag by itself; scaling over the batch would couple its bags."""
    transposed = a.mT * (copies / copies[:, None])
    z = transposed / transposed.sum(-1).amax((1, 2))[:, None, None, None]  # the rows of `a` sum to 1
    index = torch.arange(a.shape[-1], device=a.device)
    identity = (index[:, None] == index).float()
    for _ in range(_ITERATIONS):
        az = a @ z
        z = z @ (13 / 4 * identity - az @ (15 / 4 * identity - az @ (7 / 4 * identity - az / 4)))
    return z
