"""Built engines on disk. Loading one runs its code, so it must be whole and made for this library, GPU and graph."""

import logging
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from milpe_runtime.engines.protocol import ModelFiles
from milpe_runtime.engines.trt.builder import OnProgress, build_plan
from milpe_runtime.engines.trt.library import Library
from milpe_runtime.engines.trt.profiles import Graph
from milpe_runtime.errors import EngineError
from milpe_runtime.sealed import SealedFormat
from milpe_runtime.storage import cache_folder, json_digest, new_folder

logger = logging.getLogger(__name__)

ENGINES_FOLDER = "engines"
_FORMAT = SealedFormat("engine", version=1, made_by="milpe export", error=EngineError)
_PLAN_FILE = "model.plan"


def write_plan(
    library: Library,
    files: ModelFiles,
    graph: Graph,
    gpu: str | None,
    parent: Path,
    on_progress: OnProgress | None = None,
) -> Path:
    record = _record(library, files, graph, gpu)
    folder = parent / _name(record)
    if not folder.exists():
        plan = build_plan(library, files.folder / graph.file, graph.inputs, gpu, on_progress)
        with new_folder(folder, _FORMAT.file, overwrite=True) as draft:
            (draft / _PLAN_FILE).write_bytes(plan)
            _FORMAT.write(draft, record, [_PLAN_FILE])
    return folder


def load_plan(library: Library, files: ModelFiles, graph: Graph, gpu: str, deserialise: Callable[[bytes], Any]) -> Any:
    """The bundle's engine if it fits this host, else a cached one, else a new one, which is then cached."""
    own, portable = (_record(library, files, graph, target) for target in (gpu, None))
    bundled, cache = files.folder / ENGINES_FOLDER, cache_folder("trt")
    for parent, record in ((bundled, own), (cache, own), (bundled, portable)):
        if (folder := parent / _name(record)).exists():
            try:
                return library.require(deserialise(_read(folder, record)), f"load {folder}")
            except EngineError as error:
                logger.warning("a stored engine is not used: %s", error)
    logger.warning("building %s for the %s with %s; this is done once and can take minutes", graph.file, gpu, library)
    shutil.rmtree(cache / _name(own), ignore_errors=True)
    plan = _read(write_plan(library, files, graph, gpu, cache), own)
    return library.require(deserialise(plan), f"load the engine it built from {graph.file}")


def _record(library: Library, files: ModelFiles, graph: Graph, gpu: str | None) -> dict[str, Any]:
    source = {"source": graph.file, "source_checksum": files.digest(graph.file)}
    return {"library": str(library), "gpu": gpu, **source, "shapes": graph.inputs}


def _name(record: dict[str, Any]) -> str:
    return f"{Path(record['source']).stem}-{json_digest(record)[:16]}"


def _read(folder: Path, record: dict[str, Any]) -> bytes:
    stored = _FORMAT.read(folder)
    if json_digest({key: stored.get(key) for key in record}) != json_digest(record):
        raise EngineError(f"{folder}: was built for another library, GPU or graph")
    return (folder / _PLAN_FILE).read_bytes()
