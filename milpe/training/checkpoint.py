"""A model and its optimiser in one safetensors file, so with no pickle."""

import logging
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import Tensor, nn

from milpe_runtime.errors import MilpeError
from milpe_runtime.storage import new_file

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    job: str
    """A digest of all that shapes the training."""
    model: nn.Module
    optimiser: torch.optim.Optimizer

    def save(self, steps: int) -> None:
        groups = {"model": self.model.state_dict()} | self.optimiser.state_dict()["state"]
        tensors = {f"{group}/{name}": it.contiguous() for group, own in groups.items() for name, it in own.items()}
        with new_file(self.path) as draft:
            draft.write_bytes(save(tensors, {"job": self.job, "steps": str(steps)}))

    def restore(self) -> int:
        """The steps already taken."""
        if not self.path.exists():
            return 0
        try:
            with safe_open(self.path, "pt") as file:
                about = file.metadata() or {}
        except SafetensorError:
            about = {}
        if about.get("job") != self.job:
            raise MilpeError(f"{self.path}: is damaged, or is of other data or settings; delete it to start again")
        groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for key, tensor in load_file(self.path).items():
            group, name = key.split("/", 1)
            groups[group][name] = tensor
        self.model.load_state_dict(groups.pop("model"))
        state = {int(index): own for index, own in groups.items()}
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": state})
        logger.info("carrying on from step %s", about["steps"])
        return int(about["steps"])
