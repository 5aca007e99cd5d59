"""Runs independent jobs side by side."""

import logging
import multiprocessing
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

from milpe.cluster import map_on_cluster
from milpe_runtime.concurrency import usable_cores
from milpe_runtime.errors import MilpeError

Job = TypeVar("Job")
Result = TypeVar("Result")


def run_jobs(
    work: Callable[[Job], Result], jobs: Sequence[Job], workers: int | None, ray: str | None = None
) -> Iterator[tuple[int, Result]]:
    """Each job's index and result, as it ends. A job gets one core, so its result does not depend on `workers`."""
    if workers is not None and workers < 1:
        raise MilpeError(f"workers must be at least 1, not {workers}")
    if ray:
        yield from enumerate(map_on_cluster(ray, partial(_on_one_core, work), jobs))
        return
    workers = min(workers or usable_cores(), len(jobs))
    if workers <= 1:
        yield from enumerate(_on_one_core(work, job) for job in jobs)
        return
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _end_with_parent)
    try:
        futures = {pool.submit(_on_one_core, work, job): index for index, job in enumerate(jobs)}
        for future in as_completed(futures):
            yield futures.pop(future), future.result()
    finally:
        pool.shutdown(cancel_futures=True)


def _end_with_parent() -> None:
    """A pool's workers would otherwise outlive a `kill -9` for good."""

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _on_one_core(work: Callable[[Job], Result], job: Job) -> Result:
    with _quiet_and_single_threaded():
        return work(job)


@contextmanager
def _quiet_and_single_threaded() -> Iterator[None]:
    import torch

    bars, threads = logging.getLogger("milpe_export"), torch.get_num_threads()
    level = bars.level
    bars.setLevel(logging.WARNING)
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
        bars.setLevel(level)
