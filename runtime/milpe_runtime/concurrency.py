"""Small threading tools. Decoders and engines release the GIL, so threads are enough."""

import queue
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Generic, TypeVar

import cv2

Item = TypeVar("Item")
Result = TypeVar("Result")


def usable_cores() -> int:
    """The cores this process may use. OpenCV's count honours both affinity and a container's quota."""
    return cv2.getNumberOfCPUs()


def map_ahead(function: Callable[[Item], Result], items: Iterable[Item], workers: int) -> Generator[Result, None, None]:
    """Like `map`, on `workers` threads and in order, never far ahead of the consumer, so that memory stays flat."""
    pool = ThreadPoolExecutor(workers)
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) >= 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


class Lender(Generic[Item]):
    """Lends each of a fixed set of resources to one thread at a time."""

    def __init__(self, items: Iterable[Item]) -> None:
        self._free: queue.LifoQueue[Item] = queue.LifoQueue()
        for item in items:
            self._free.put(item)

    @contextmanager
    def borrow(self) -> Iterator[Item]:
        item = self._free.get()
        try:
            yield item
        finally:
            self._free.put(item)
