"""Lets an interrupted `predict` carry on. Each result is noted beside the table that it is meant for."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from milpe_runtime.predictor import Prediction
from milpe_runtime.storage import json_digest


def journal_for(table: Path) -> Path:
    return table.with_name(f".{table.name}.partial")


def resuming(
    score: Callable[[Sequence[Path]], Iterable[Prediction]], paths: Sequence[Path], journal: Path, job: object
) -> Iterator[Prediction]:
    """`score(paths)`, less those that the journal has for the same `job` and an unchanged file. Errors are retried."""
    keys = [json_digest([job, str(path), _stamp(path)])[:24] for path in paths]
    with journal.open("a+b") as file:
        file.seek(0)
        noted, start = {}, 0
        for line in file:
            if line.endswith(b"}\n"):  # a kill can leave the last one short
                noted[line[:24].decode(errors="replace")], start = start + 24, start + len(line)
        file.truncate(start)
        fresh = iter(score([path for path, key in zip(paths, keys, strict=True) if key not in noted]))
        for key in keys:
            if key in noted:
                file.seek(noted[key])
                result = Prediction(**json.loads(file.readline()))
                yield replace(result, attention=np.array(result.attention, np.float32))
                continue
            if not (result := next(fresh)).error:
                fields = asdict(replace(result, heatmap=None)) | {"attention": result.attention.tolist()}
                file.write(f"{key}{json.dumps(fields)}\n".encode())
                file.flush()
            yield result


def _stamp(path: Path) -> tuple[int, ...]:
    with suppress(OSError):
        status = path.stat()
        return status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return ()
