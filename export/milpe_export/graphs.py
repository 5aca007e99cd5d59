"""Traces modules and writes them as ONNX, and in the torch engine's form."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import onnx
import onnxscript.optimizer
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram
from torch.fx import GraphModule

from milpe_export.half import to_half
from milpe_export.model import PixelModel
from milpe_export.rewrites.extractor import rewrite_extractor
from milpe_export.rewrites.head import rewrite_head
from milpe_export.rewrites.norms import fold_batch_norms
from milpe_export.rewrites.position_table import tabulate_positions
from milpe_runtime.engines.protocol import AGGREGATOR_FILE, EXTRACTOR_FILE, Scores, Variant, extractor_file
from milpe_runtime.engines.pytorch.graph_file import save_graph
from milpe_runtime.errors import EngineError, MilpeError, first_line
from milpe_runtime.images.recipe import Recipe
from milpe_runtime.storage import new_file

# From 23 on, PyTorch emits an Attention node that TensorRT cannot build in FP32.
OPSET = 20
TRACED_BATCH, TRACED_INSTANCES = 2, 11


def write_extractor(extractor: PixelModel, recipe: Recipe, folder: Path) -> None:
    with _exporting("extractor"):
        program = _trace_extractor(rewrite_extractor(extractor, recipe), recipe)
        onnx.save(_to_onnx(program, {"patches": ["batch"]}, ["features"]), folder / EXTRACTOR_FILE)
        _write_for_torch(fold_batch_norms(program.module(check_guards=False)), folder, "extractor")


def write_aggregator(head: nn.Module, width: int, folder: Path) -> None:
    example = torch.zeros(TRACED_BATCH, TRACED_INSTANCES, width), torch.ones(TRACED_BATCH, TRACED_INSTANCES).bool()
    with _exporting("aggregator"):
        rewritten = rewrite_head(_trace(head, example, dynamic_axes=2).module(check_guards=False))
        program = _trace(rewritten, example, dynamic_axes=2)
        axes = ["batch", "instances"]
        model = _to_onnx(program, {"features": axes, "mask": axes}, Scores._fields[: len(head(*example))])
        tabulate_positions(model)
        onnx.save(model, folder / AGGREGATOR_FILE)
        _write_for_torch(program.module(check_guards=False), folder, "aggregator")


def write_half_extractor(folder: Path, variant: Variant) -> None:
    """From the FP32 file in the same folder."""
    if not (path := folder / extractor_file(variant)).exists():
        with new_file(path) as draft:
            onnx.save(to_half(onnx.load(folder / EXTRACTOR_FILE)), draft)


def write_stock_extractor(extractor: PixelModel, recipe: Recipe, path: Path) -> None:
    """`torch.onnx.export` with its defaults on the bare backbone, for one normalised patch: the bench's baseline."""
    example = torch.zeros(1, extractor.mean.shape[1], recipe.patch, recipe.patch)
    with _exporting("stock extractor"):
        torch.onnx.export(extractor.backbone, (example,), path, verbose=False)


def _write_for_torch(module: GraphModule, folder: Path, name: str) -> None:
    with suppress(EngineError):  # the other engines do not need this form, and the torch engine says if it lacks it
        save_graph(module, folder, name)


def _trace_extractor(extractor: nn.Module, recipe: Recipe) -> ExportedProgram:
    return _trace(extractor, (torch.zeros(TRACED_BATCH, *recipe.patch_shape, dtype=torch.uint8),), dynamic_axes=1)


def _trace(module: nn.Module, example: tuple[Tensor, ...], dynamic_axes: int) -> ExportedProgram:
    shapes = tuple(dict.fromkeys(range(dynamic_axes), Dim.DYNAMIC) for _ in example)
    return torch.export.export(module, example, dynamic_shapes=shapes)


def _to_onnx(program: ExportedProgram, inputs: dict[str, list[str]], outputs: Sequence[str]) -> onnx.ModelProto:
    exported: Any = torch.onnx.export(
        program,
        input_names=list(inputs),
        output_names=list(outputs),
        dynamic_shapes=tuple(dict(enumerate(axes)) for axes in inputs.values()),
        opset_version=OPSET,
        verbose=False,
    )
    onnxscript.optimizer.optimize(exported.model, input_size_limit=2**26, output_size_limit=2**26)
    ClearMetadataAndDocStringPass()(exported.model)  # the exporter records stack traces, with local paths
    model: onnx.ModelProto = exported.model_proto
    for value in (*model.graph.input, *model.graph.output, *model.graph.value_info, *model.graph.initializer):
        del value.metadata_props[:]
    return model


@contextmanager
def _exporting(what: str) -> Iterator[None]:
    """Silence the exporter's notes about its own internals, and make its failure one line."""
    levels = {logger: logger.level for logger in map(logging.getLogger, ("torch.onnx", "onnxscript"))}
    for logger in levels:
        logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            yield
    except RuntimeError as error:
        raise MilpeError(f"PyTorch cannot export this {what}: {first_line(error)}") from error
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)
