"""The training loop."""

import copy
import math
import time

import numpy as np
import torch
from scipy.special import log_softmax

from milpe.data.bags import Bags
from milpe.data.manifest import Manifest
from milpe.evaluation.metrics import mean_auroc
from milpe.settings import Settings
from milpe.training.network import Network
from milpe.training.objectives import Objective
from milpe.training.stopping import Epoch, Stopping
from milpe_export.progress import progress_bar
from milpe_runtime.bench.host import cpu_instructions
from milpe_runtime.errors import MilpeError


def uses_bf16(settings: Settings, device: torch.device) -> bool:
    return settings.precision != "fp32" and device.type == "cpu" and "avx512_bf16" in cpu_instructions()


def fit(
    network: Network, bags: Bags, data: Manifest, settings: Settings, objective: Objective, stopping: Stopping
) -> None:
    """Train in masked batches. The network keeps its best epoch's weights or, with no validation split, its last."""
    assert settings.batch_size and settings.epochs  # noqa: PT018
    optimiser, use_bf16 = _optimiser(network, settings), uses_bf16(settings, network.device)
    training, validation = data.rows_in("train"), data.rows_in("val").tolist()
    random, rates = np.random.default_rng(settings.seed), [group["lr"] for group in optimiser.param_groups]
    best_weights, started = None, time.perf_counter()
    with progress_bar("training", settings.epochs * len(training), "bag") as bar:
        for epoch in range(settings.epochs):
            network.train()
            total, done = torch.zeros((), device=network.device), epoch / settings.epochs
            for group, rate in zip(optimiser.param_groups, rates, strict=True):
                group["lr"] = rate * (1 + math.cos(math.pi * done)) / 2 if settings.anneal else rate
            for batch in bags.batches(random.permutation(training).tolist(), settings.batch_size):
                loss, logits = network.loss(bags, batch, objective.supervision(batch), settings.augment, use_bf16)
                optimiser.zero_grad()
                loss.backward()
                optimiser.step()
                if objective.looks_again:
                    logits = torch.from_numpy(network.logits(bags, batch)).to(network.device)
                objective.update(batch, logits.detach().float(), done)
                total += loss.detach() * len(batch)
                bar.update(len(batch))
            if validation or epoch == settings.epochs - 1:
                network.renew_statistics(bags, training.tolist())
            held_out = _validate(network, bags, data, objective, validation, use_bf16) if validation else (0.0, 0.0)
            if not math.isfinite(total + held_out[0]):
                raise MilpeError(f"training diverged in epoch {epoch + 1}; lower --learning-rate")
            stopping.record(Epoch(total.item() / len(training), *held_out, time.perf_counter() - started))
            if validation and stopping.best == epoch:
                best_weights = copy.deepcopy(network.state_dict())
                bar.set_postfix_str(f"best val AUROC {held_out[1]:.3f}, in epoch {epoch + 1}", False)
            if validation and stopping.is_done:
                break
        bar.total = bar.n
    if best_weights:
        network.load_state_dict(best_weights)


def _validate(
    network: Network, bags: Bags, data: Manifest, objective: Objective, rows: list[int], use_bf16: bool
) -> tuple[float, float]:
    """Loss and AUROC. With partial labels, the AUROC is of telling candidates from other classes."""
    logits = network.logits(bags, rows, use_bf16 and not network.extractor)  # features of raw pixels need the digits
    loss = objective.validation_loss(rows, torch.tensor(logits, device=network.device))
    return loss, mean_auroc(data.given[rows], log_softmax(logits, 1) if data.task.exclusive else logits)


def _optimiser(network: Network, settings: Settings) -> torch.optim.Optimizer:
    of_position = list(network.head.head.position.parameters())
    others = [it for it in network.parameters() if not any(it is own for own in of_position)]
    groups = [
        {"params": others, "lr": settings.learning_rate},
        {"params": of_position, "lr": settings.position_learning_rate},
    ]
    return torch.optim.AdamW(groups, weight_decay=settings.weight_decay, fused=True)
