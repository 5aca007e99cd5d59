"""Start-up time and peak memory, measured in a new process that holds nothing but the runtime."""

import json
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import cycle, islice
from pathlib import Path
from typing import Any

from milpe_runtime.bench.host import peak_memory_mb
from milpe_runtime.engines.protocol import Variant
from milpe_runtime.errors import EngineError
from milpe_runtime.predictor import Predictor


@dataclass(frozen=True)
class ColdStart:
    import_s: float
    load_s: float
    first_result_s: float
    """From the start of the process."""
    loaded_memory_mb: float | None
    peak_memory_mb: dict[str, float | None]
    """For each batch size."""


def measure_cold_start(
    bundle: Path, variant: Variant, threads: int | None, inputs: Sequence[Path], batch_sizes: Sequence[int]
) -> ColdStart:
    job = {
        "bundle": str(bundle),
        "options": {**asdict(variant), "threads": threads},
        "inputs": list(map(str, inputs[: max(batch_sizes)])),
        "batch_sizes": sorted(batch_sizes),
        "started": time.time(),
    }
    child = subprocess.run([sys.executable, "-m", __name__], input=json.dumps(job), capture_output=True, text=True)
    if child.returncode:
        raise EngineError(f"{variant} failed in a new process: {child.stderr.strip().rpartition(chr(10))[2]}")
    return ColdStart(**json.loads(child.stdout.splitlines()[-1]))


def _in_child(job: dict[str, Any]) -> ColdStart:
    imported = time.time()
    with Predictor(job["bundle"], **job["options"]) as predictor:
        loaded, loaded_memory = time.time(), peak_memory_mb()
        predictor.predict(job["inputs"][0])
        first_result = time.time()
        peaks = {}
        for size in job["batch_sizes"]:
            if size > 1:
                list(predictor.predict_many(islice(cycle(job["inputs"]), size)))
            peaks[str(size)] = peak_memory_mb()
    return ColdStart(imported - job["started"], loaded - imported, first_result - job["started"], loaded_memory, peaks)


if __name__ == "__main__":
    print(json.dumps(asdict(_in_child(json.load(sys.stdin)))))
