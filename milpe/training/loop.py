"""The training loop."""

import copy
import math
import time

import numpy as np
import torch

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


def fit(network: Network, bags: Bags, data: Manifest, settings: Settings, stopping: Stopping) -> None:
    """Train in masked batches, and leave the network with the weights of its best epoch."""
    assert settings.batch_size
    objective, use_bf16 = Objective(data, network.device), uses_bf16(settings, network.device)
    training, validation = data.rows_in("train"), data.rows_in("val").tolist()
    optimiser = _optimiser(network, settings)
    random = np.random.default_rng(settings.seed)
    best_weights, started = {}, time.perf_counter()
    with progress_bar("training", settings.epochs * len(training), "bag") as bar:
        for epoch in range(settings.epochs):
            network.train()
            total = torch.zeros((), device=network.device)
            for batch in bags.batches(random.permutation(training).tolist(), settings.batch_size):
                loss, _ = network.loss(bags, batch, objective.supervision(batch), settings.augment, use_bf16)
                optimiser.zero_grad()
                loss.backward()  # type: ignore[no-untyped-call,unused-ignore]
                optimiser.step()
                total += loss.detach() * len(batch)
                bar.update(len(batch))
            logits = np.stack([logits for logits, _ in network.score(bags, validation, calibrated=False)])
            if not (math.isfinite(total) and np.isfinite(logits).all()):
                raise MilpeError(f"training diverged in epoch {epoch + 1}; lower --learning-rate")
            validation_loss = objective.validation_loss(validation, torch.tensor(logits, device=network.device))
            area = mean_auroc(data.targets[validation], logits)
            stopping.record(Epoch(total.item() / len(training), validation_loss, area, time.perf_counter() - started))
            if stopping.best == epoch:
                best_weights = copy.deepcopy(network.state_dict())
                bar.set_postfix_str(f"best val AUROC {area:.3f}, in epoch {epoch + 1}", False)
            if stopping.is_done:
                break
        bar.total = bar.n
    network.load_state_dict(best_weights)


def _optimiser(network: Network, settings: Settings) -> torch.optim.Optimizer:
    of_position = list(network.head.head.position.parameters())
    others = [it for it in network.parameters() if not any(it is own for own in of_position)]
    groups = [
        {"params": others, "lr": settings.learning_rate},
        {"params": of_position, "lr": settings.position_learning_rate},
    ]
    return torch.optim.AdamW(groups, weight_decay=settings.weight_decay, fused=True)
