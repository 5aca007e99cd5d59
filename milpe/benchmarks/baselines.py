"""What a user would run without milpe: eager PyTorch, and a stock ONNX export on each runtime's defaults.

On a CPU all take a patch at a time, which is their fastest way there. On a GPU they take a whole image in FP16 and
channels-last. All share milpe's own reading and resizing.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch

from milpe.data.labels import Task
from milpe.models.building import build_head
from milpe.models.extractors import build_extractor
from milpe.settings import Settings
from milpe_export.graphs import write_stock_extractor
from milpe_export.model import PixelModel
from milpe_runtime import engines
from milpe_runtime.arrays import Floats, Pixels
from milpe_runtime.bench.bundles import Stages
from milpe_runtime.bundle import Bundle
from milpe_runtime.concurrency import usable_cores
from milpe_runtime.engines.protocol import Variant
from milpe_runtime.errors import MilpeError
from milpe_runtime.images.recipe import Recipe

Extract = Callable[[Pixels], Any]


def baselines(
    bundle: Bundle, inputs: Sequence[Path], device: str, threads: int | None, scratch: Path
) -> dict[str, Stages]:
    """The bundle's architecture with fresh weights: a bundle holds only the rewritten ones, and time ignores them."""
    recipe, about = bundle.recipe, bundle.model
    if not recipe:
        raise MilpeError(f"{bundle.folder}: takes ready features, and the baselines are of extractors")
    extractor = build_extractor(about["extractor"], recipe)
    settings = Settings(
        model=about["aggregator"],
        position=about["position"],
        extractor=about["extractor"],
        model_options=about["options"],
        trunk=about["trunk"],
    )
    head = (
        build_head(settings, Task(bundle.task, bundle.labels, []), bundle.feature_width, recipe, bundle.bags)
        .eval()
        .to(device)
    )
    paths = cycle(inputs)

    def stages(extract: Extract) -> Stages:
        @torch.inference_mode()
        def infer(patches: Pixels) -> object:
            features = torch.as_tensor(extract(patches))[None].float()
            return head(features, torch.ones(features.shape[:2], dtype=torch.bool, device=device))[0].cpu()

        inference = {} if device == "cpu" else {"inference": partial(infer, recipe.patches(inputs[0]))}
        return {"total": lambda: infer(recipe.patches(next(paths))), **inference}

    if device == "cpu":
        contenders = _cpu_contenders(extractor, recipe, threads or usable_cores(), scratch)
    else:
        contenders = gpu_contenders(extractor, device)
    return {name: stages(extract) for name, extract in contenders.items()}


def gpu_contenders(extractor: PixelModel, device: str) -> dict[str, Extract]:
    backbone = extractor.to(device).backbone.half().to(memory_format=torch.channels_last)

    def forward(patches: torch.Tensor) -> Any:
        pixels = (patches.float() - extractor.mean) / extractor.std
        return backbone(pixels.half().contiguous(memory_format=torch.channels_last))

    compiled = torch.compile(forward)
    return {
        "PyTorch FP16": lambda patches: forward(torch.from_numpy(patches).to(device)),
        "torch.compile FP16": lambda patches: compiled(torch.from_numpy(patches).to(device)),
    }


def _cpu_contenders(extractor: PixelModel, recipe: Recipe, threads: int, scratch: Path) -> dict[str, Extract]:
    write_stock_extractor(extractor, recipe, path := scratch / "stock.onnx")
    mean, std = extractor.mean.numpy(), extractor.std.numpy()

    def patch_by_patch(run: Callable[[Floats], Any]) -> Extract:
        return lambda patches: np.concatenate([run((patch[None] - mean) / std) for patch in patches])

    torch.set_num_threads(min(threads, torch.get_num_threads()))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    name = session.get_inputs()[0].name
    contenders = {
        "PyTorch FP32, a patch at a time": patch_by_patch(lambda patch: extractor.backbone(torch.from_numpy(patch))),
        "stock ONNX on onnxruntime": patch_by_patch(lambda patch: session.run(None, {name: patch})[0]),
    }
    if engines.is_available(Variant("openvino")):
        import openvino

        compiled = openvino.Core().compile_model(path, "CPU", {"INFERENCE_NUM_THREADS": threads})
        contenders["stock ONNX on OpenVINO"] = patch_by_patch(lambda patch: compiled(patch)[0])
    return contenders
