"""`milpe pretrain`: trains an extractor on patches that carry their image's label."""

import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import save
from torch import distributed, nn

from milpe.data.checking import problems_in
from milpe.data.manifest import read_manifest
from milpe.data.tables import refuse
from milpe.models.extractors import feature_width
from milpe.settings import Settings
from milpe.training.checkpoint import Checkpoint
from milpe.training.defaults import with_feature_defaults
from milpe.training.loop import uses_bf16
from milpe.training.objectives import objective_for
from milpe.training.preparation import new_extractor, recipe_for, seeded, training_device
from milpe_export.progress import progress
from milpe_runtime.arrays import Pixels
from milpe_runtime.concurrency import map_ahead, usable_cores
from milpe_runtime.errors import MilpeError
from milpe_runtime.storage import PathLike, json_digest, new_file

logger = logging.getLogger(__name__)

_DEFAULTS: dict[str, Any] = {"epochs": 3, "batch_size": 8, "learning_rate": 1e-4}
_PATCHES_A_READ = 4  # decoding an image for one patch would starve a GPU; taking all would give a batch one label
SECONDS_BETWEEN_CHECKPOINTS = 60


def pretrain(data: PathLike, output: PathLike, *, overwrite: bool = False, **options: Any) -> Path:
    """Write weights for `train(weights=...)`, fitted to the training split alone. `options` are fields of `Settings`.

    `batch_size` counts one process's patches. An interrupted call carries on from its checkpoint.
    """
    output = Path(output)
    if output.suffix != ".safetensors":
        raise MilpeError(f"{output}: name a .safetensors file")
    if output.exists() and not overwrite:
        raise MilpeError(f"{output}: already exists; choose another name or pass --overwrite")
    settings = Settings(**_DEFAULTS | options)
    manifest = read_manifest(data, settings.labels).with_splits()
    refuse(manifest.source, manifest.one_class_problems("train") if manifest.has_images else ["lists no images"])
    settings, training = with_feature_defaults(settings, manifest), manifest.select(manifest.rows_in("train"))
    recipe, extractor = recipe_for(settings), new_extractor(settings)
    refuse(training.source, problems_in(recipe.read, training.paths, training.row_numbers))

    with _processes(settings.device) as (device, rank, world), seeded(settings.seed, device):
        model = nn.Sequential(extractor, nn.Linear(feature_width(extractor, recipe), len(manifest.task.outputs)))
        model.to(device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
        optimiser = torch.optim.AdamW(
            model.parameters(), settings.learning_rate or 0, weight_decay=settings.weight_decay
        )
        job = json_digest([asdict(settings), training.names, training.targets.tobytes().hex(), world])
        checkpoint = Checkpoint(output.with_suffix(".checkpoint"), job, model, optimiser)
        done, saved = checkpoint.restore(), time.monotonic()
        shared = nn.parallel.DistributedDataParallel(model) if world > 1 else model
        objective, paths = objective_for(training)(training, device), training.paths
        steps = _steps(settings, len(training), recipe.instances, rank, world)

        def read(step: np.ndarray) -> tuple[Pixels, list[int]]:
            patches = [recipe.patches(paths[row])[chosen] for row, *chosen in step]
            return np.concatenate(patches), step[:, 0].repeat(len(patches[0])).tolist()

        batches = map_ahead(read, steps[done:], min(usable_cores(), 8))
        for patches, rows in progress(batches, "pretraining", len(steps) - done, "step") if rank == 0 else batches:
            torch.manual_seed(settings.seed + done * world + rank)  # so that a resumed run drops out the same units
            with torch.autocast(device.type, torch.bfloat16, enabled=uses_bf16(settings, device)):
                loss = objective.supervision(rows).loss(shared(torch.from_numpy(patches).to(device)))
            if not loss.isfinite():
                raise MilpeError("pretraining diverged; lower --learning-rate")
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            done += 1
            if rank == 0 and time.monotonic() - saved >= SECONDS_BETWEEN_CHECKPOINTS:
                checkpoint.save(done)
                saved = time.monotonic()
        if rank == 0:
            with new_file(output) as draft:
                draft.write_bytes(save({name: it.contiguous() for name, it in extractor.backbone.state_dict().items()}))
            checkpoint.path.unlink(missing_ok=True)
    return output


def _steps(settings: Settings, images: int, instances: int, rank: int, world: int) -> np.ndarray:
    """This process's steps. Each is a few rows, of an image's number and then those of some of its patches."""
    assert settings.batch_size and settings.epochs  # noqa: PT018
    each = max(size for size in range(1, _PATCHES_A_READ + 1) if instances % size == 0)
    reads, random, epochs = max(settings.batch_size // each, 2), np.random.default_rng(settings.seed), []
    for _ in range(settings.epochs):
        patches = random.permuted(np.tile(np.arange(instances), (images, 1)), axis=1).reshape(-1, each)
        epochs.append(random.permutation(np.column_stack([np.arange(images).repeat(instances // each), patches])))
    every = np.concatenate(epochs)
    if len(every) < reads * world:
        raise MilpeError("there are too few patches for one step; lower --batch-size")
    return every[: len(every) - len(every) % (reads * world)].reshape(-1, world, reads, 1 + each)[:, rank]


@contextmanager
def _processes(device_name: str) -> Iterator[tuple[torch.device, int, int]]:
    """The device, this process's rank and the number of processes, as `torchrun` gives them."""
    device = training_device(device_name)
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield device, 0, 1
        return
    if device.type == "cuda":
        torch.cuda.set_device(device := training_device(f"cuda:{os.environ['LOCAL_RANK']}"))
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield device, distributed.get_rank(), distributed.get_world_size()
    finally:
        distributed.destroy_process_group()
