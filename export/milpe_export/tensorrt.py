"""Builds a bundle's TensorRT engines, and stands in for them where this host cannot run them."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path

import onnx

from milpe_export.half import with_rounding
from milpe_export.progress import progress_bar
from milpe_runtime import engines
from milpe_runtime.engines.protocol import AGGREGATOR_FILE, EXTRACTOR_FILE, Engine, ModelFiles, Variant, extractor_file
from milpe_runtime.engines.trt.library import load_library
from milpe_runtime.errors import EngineError


def require_builder(variant: Variant) -> None:
    """TensorRT-RTX builds on any host. Full TensorRT times its kernels, and so needs the GPU."""
    if not load_library().is_rtx:
        try:
            engines.probe(variant)
        except EngineError as error:
            raise EngineError(f"{load_library()} builds engines only on a GPU: {error}") from error


def build_engines(files: ModelFiles, variant: Variant) -> dict[str, Path]:
    """Each part's, into the bundle: for this host's GPU or, without one, for any that TensorRT-RTX serves."""
    # These need cuda-bindings, which not every platform has.
    from milpe_runtime.engines.cuda.api import describe_gpu, on_gpu
    from milpe_runtime.engines.trt.plans import ENGINES_FOLDER, write_plan
    from milpe_runtime.engines.trt.profiles import graphs

    gpu = describe_gpu(variant.device_index) if engines.is_available(variant) else None
    with on_gpu(variant.device_index) if gpu else nullcontext(), progress_bar("building", unit="step") as bar:

        def show(phase: str, done: int, total: int) -> None:
            bar.total = total
            bar.set_postfix_str(phase, refresh=False)
            bar.update(done - bar.n)

        return {
            part: write_plan(load_library(), files, graph, gpu, files.folder / ENGINES_FOLDER, show)
            for part, graph in graphs(files, variant).items()
        }


@contextmanager
def simulated(files: ModelFiles, variant: Variant) -> Iterator[Engine]:
    """The arithmetic of the variant's graph, on the CPU. It says nothing of TensorRT's own kernels."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        shutil.copy(files.folder / AGGREGATOR_FILE, folder)
        if files.recipe:
            onnx.save(with_rounding(onnx.load(files.folder / extractor_file(variant))), folder / EXTRACTOR_FILE)
        with closing(engines.load_engine(replace(files, folder=folder), Variant("onnx"))) as engine:
            yield engine
