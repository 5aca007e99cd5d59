"""The training loop: masked batches, and early stopping on validation AUROC."""

import copy
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from milpe.data.bags import Bags
from milpe.data.manifest import Manifest
from milpe.evaluation.metrics import mean_auroc
from milpe.models.aggregators import Pooled
from milpe.settings import Settings
from milpe.training.objectives import OBJECTIVES
from milpe_export.progress import progress_bar
from milpe_runtime.arrays import Floats, pad_bags
from milpe_runtime.errors import MilpeError

_SCORING_BATCH = 64


class Network(nn.Module):
    """A head, on bags of features or, with an extractor that learns too, on bags of patches."""

    def __init__(self, extractor: nn.Module | None, head: nn.Module) -> None:
        super().__init__()
        self.extractor, self.head = extractor, head

    def forward(self, bags: Tensor, mask: Tensor) -> Pooled:
        if self.extractor:
            bags = self.extractor(bags.flatten(0, 1)).unflatten(0, mask.shape)
        return Pooled(*self.head(bags, mask))


@dataclass(frozen=True)
class Epoch:
    training_loss: float
    validation_loss: float
    validation_auroc: float

    @property
    def merit(self) -> tuple[float, float]:
        """A small split often reaches the same AUROC twice; the loss then decides."""
        return self.validation_auroc, -self.validation_loss


def fit(network: nn.Module, bags: Bags, data: Manifest, settings: Settings) -> list[Epoch]:
    """Train until validation AUROC stalls, and leave the network with the weights of its best epoch."""
    assert settings.learning_rate and settings.batch_size and settings.patience  # noqa: PT018
    objective = OBJECTIVES[data.task.kind]
    device = next(network.parameters()).device
    targets = torch.tensor(data.targets, device=device)
    training, validation = data.rows_in("train"), data.rows_in("val")
    optimiser = torch.optim.AdamW(
        network.parameters(), settings.learning_rate, weight_decay=settings.weight_decay, fused=True
    )
    random = np.random.default_rng(settings.seed)
    history: list[Epoch] = []
    best, best_weights, last_gain = 0, None, 0
    with progress_bar("training", settings.epochs * len(training), "bag") as bar:
        for epoch in range(settings.epochs):
            network.train()
            total = torch.zeros((), device=device)
            for batch in bags.batches(random.permutation(training), settings.batch_size):
                loss = objective(network(*_tensors(bags, batch, device)).logits, targets[batch])
                optimiser.zero_grad()
                loss.backward()
                optimiser.step()
                total += loss.detach() * len(batch)
                bar.update(len(batch))
            logits = np.stack([logits for logits, _ in score_bags(network, bags, validation)])
            if not (math.isfinite(total) and np.isfinite(logits).all()):
                raise MilpeError(f"training diverged in epoch {epoch + 1}; lower --learning-rate")
            validation_loss = objective(torch.tensor(logits, device=device), targets[validation])
            area = mean_auroc(data.targets[validation], logits)
            history.append(Epoch(total.item() / len(training), validation_loss.item(), area))
            # AUROC is noise until the model starts to learn, so a falling loss also earns more time.
            is_learning = history[-1].validation_loss < 0.999 * min(
                it.validation_loss for it in history[:-1] or history
            )
            if area > history[best].validation_auroc or (is_learning and history[best].validation_auroc < 1):
                last_gain = epoch
            if history[epoch].merit >= history[best].merit:
                best, best_weights = epoch, copy.deepcopy(network.state_dict())
            bar.set_postfix_str(f"epoch {epoch + 1}, best val AUROC {history[best].validation_auroc:.3f}", False)
            if epoch - last_gain >= settings.patience:
                break
        bar.total = bar.n
    network.load_state_dict(best_weights or {})
    return history


def score_bags(network: nn.Module, bags: Bags, rows: Any) -> Iterator[tuple[Floats, Floats]]:
    """Each bag's first output (logits or probabilities) and its attention, in order."""
    device = next(network.parameters()).device
    network.eval()
    for batch in bags.batches(rows, _SCORING_BATCH):
        with torch.inference_mode():
            scores, attention = (output.cpu().numpy() for output in network(*_tensors(bags, batch, device)))
        for row, bag_scores, bag_attention in zip(batch, scores, attention, strict=True):
            yield bag_scores.copy(), bag_attention[: bags.sizes[row]]


def _tensors(bags: Bags, batch: Sequence[int], device: torch.device) -> list[Tensor]:
    return [torch.from_numpy(array).to(device) for array in pad_bags([bags[row] for row in batch])]
