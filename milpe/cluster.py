"""Spreads a function over a Ray cluster. Ray places the workers, and restarts and repeats what dies."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from milpe_runtime import Bundle, MilpeError, Prediction, Predictor
from milpe_runtime.concurrency import map_ahead
from milpe_runtime.errors import first_line

Item = TypeVar("Item")
Result = TypeVar("Result")

IMAGES_A_CALL = 8
_RETRIES = 3
_CORES_A_GPU = 8


def map_on_cluster(
    address: str, function: Callable[[Item], Result], items: Sequence[Item], chunk: int = 1
) -> Iterator[Result]:
    """Like `map`. Each GPU, or else each core, gets one copy of `function`, which may keep an engine between calls.

    Every node must see the same files, under the same paths.
    """
    ray = _connect(address)
    resources = ray.cluster_resources()
    gpus, cores = int(resources.get("GPU", 0)), int(resources.get("CPU", 0))
    threads = max(min(cores // gpus, _CORES_A_GPU), 1) if gpus else 1
    worker = ray.remote(num_cpus=threads, num_gpus=min(gpus, 1), max_restarts=-1, max_task_retries=_RETRIES)(_Worker)
    workers = [
        worker.remote(function, threads, Path.cwd()) for _ in range(min(gpus or cores or 1, -(-len(items) // chunk)))
    ]
    pool, chunks = ray.util.ActorPool(workers), (items[start : start + chunk] for start in range(0, len(items), chunk))
    submit = partial(pool.submit, lambda actor, some: actor.run.remote(some))
    try:
        for some in islice(chunks, 4 * len(workers)):  # never far ahead, so that the driver's memory stays flat
            submit(some)
        while pool.has_next():
            results = pool.get_next()
            for some in islice(chunks, 1):
                submit(some)
            yield from results
    except ray.exceptions.RayTaskError as error:
        raise error.cause from None
    except ray.exceptions.RayError as error:
        raise MilpeError(f"the cluster at {address} failed: {first_line(error)}") from error
    finally:
        for actor in workers:
            ray.kill(actor)


def threads_here() -> int | None:
    """The cores that this worker may use; None outside a cluster."""
    return _Worker.threads


class _Worker:
    threads: int | None = None

    def __init__(self, function: Callable[[Any], Any], threads: int, folder: Path) -> None:
        from milpe.cluster import _Worker  # Ray runs a subclass, which it may have copied by value

        self._function, _Worker.threads = function, threads
        self._at_once = threads + 1  # the next image is read while this one is scored
        os.chdir(folder)

    def run(self, items: Sequence[Any]) -> list[Any]:
        return [self._function(items[0]), *map_ahead(self._function, items[1:], self._at_once)]


def _connect(address: str) -> Any:
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    try:
        import ray
    except ImportError:
        raise MilpeError("--ray needs Ray; run: pip install ray") from None
    if not ray.is_initialized():
        try:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
        except (ConnectionError, ValueError) as error:
            raise MilpeError(f"no Ray cluster answers at {address}: {first_line(error)}") from error
    return ray


@dataclass
class _Scoring:
    folder: Path
    choices: dict[str, Any]
    heatmap: bool

    @cached_property
    def _predictor(self) -> Predictor:
        choices: dict[str, Any] = self.choices | {"threads": threads_here()}
        return Predictor(self.folder, **choices)

    def __call__(self, path: Path) -> Prediction:
        return self._predictor.attempt(path, heatmap=self.heatmap)


class ClusterPredictor:
    """For `predict_files`, in place of a `Predictor`. `choices` are that class's."""

    def __init__(self, address: str, bundle: str | os.PathLike[str], **choices: Any) -> None:
        self.bundle, self._address, self._choices = Bundle.open(bundle), address, choices
        self.variant = " ".join(str(choices.get(name, "auto")) for name in ("engine", "precision")) + " on Ray"

    def predict_many(self, sources: Iterable[Path], *, heatmap: bool = False) -> Iterator[Prediction]:
        scoring = _Scoring(self.bundle.folder, self._choices, heatmap)
        return map_on_cluster(self._address, scoring, list(sources), IMAGES_A_CALL)
