"""Keeps each finished run of an experiment, so that an interrupted one carries on."""

import json
from collections.abc import Callable, Hashable, Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar

from milpe.workers import run_jobs
from milpe_export.progress import progress
from milpe_runtime import __version__
from milpe_runtime.storage import json_digest, write_json

Trial = TypeVar("Trial", bound=Hashable)
Outcome = dict[str, Any]


def run_trials(
    work: Callable[[Trial], Outcome],
    trials: Iterable[Trial],
    folder: Path,
    data_digest: str,
    workers: int | None,
    ray: str | None,
) -> dict[Trial, Outcome]:
    """A trial is a dataclass. Its `data` is a path, for which `data_digest` stands in the file's name."""

    def describe(trial: Any) -> dict[str, Any]:
        return asdict(trial) | {"data": data_digest, "milpe": __version__}

    files = {trial: folder / "runs" / f"{json_digest(describe(trial))[:20]}.json" for trial in trials}
    missing = [trial for trial, file in files.items() if not file.exists()]
    for index, outcome in progress(run_jobs(work, missing, workers, ray), "training", len(missing), "model"):
        write_json(files[missing[index]], {"trial": describe(missing[index]), "outcome": outcome})
    return {trial: json.loads(file.read_bytes())["outcome"] for trial, file in files.items()}
