"""Timing that stays fair on a busy machine."""

import time
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self, TypeAlias, TypeVar

import numpy as np

Key = TypeVar("Key", bound=Hashable)
Job: TypeAlias = Callable[[], object]
Stopwatch: TypeAlias = Callable[[Job], float]

_TURN_SECONDS = 0.02


@dataclass(frozen=True)
class Latency:
    p50_ms: float
    p95_ms: float
    p99_ms: float
    samples: int

    @classmethod
    def of(cls, seconds: Sequence[float]) -> Self:
        p50, p95, p99 = (1000 * np.percentile(seconds, [50, 95, 99])).tolist()
        return cls(p50, p95, p99, len(seconds))


def wall_clock(job: Job) -> float:
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def time_interleaved(
    jobs: Mapping[Key, Job],
    rounds: int,
    stopwatches: Mapping[Key, Stopwatch] | None = None,
    warm_up: bool = True,
    track: Callable[[range], Iterable[int]] = iter,
) -> dict[Key, list[float]]:
    """Seconds for each call. The jobs take turns, so that a change in the machine's load touches all alike.

    A quick job is repeated for the length of its turn. `track` wraps the range of turns, for a progress bar.
    """
    keys = list(jobs)
    seconds: dict[Key, list[float]] = {key: [] for key in keys}
    for turn in track(range(-len(keys) if warm_up else 0, rounds * len(keys))):
        key = keys[turn % len(keys)]
        stopwatch = (stopwatches or {}).get(key, wall_clock)
        end = time.perf_counter() + _TURN_SECONDS
        samples = [stopwatch(jobs[key])]
        while time.perf_counter() < end:
            samples.append(stopwatch(jobs[key]))
        if turn >= 0:
            seconds[key] += samples
    return seconds
