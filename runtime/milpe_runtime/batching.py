"""Merges concurrent calls into batches."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


class Batcher(Generic[Item, Result]):
    """The first caller to arrive leads a batch: it waits for the others, runs it and hands out the results.

    It waits at most `max_delay` seconds, and only while another caller is known to be on its way, so a lone call
    is never delayed. While `lanes` batches are running, the next one goes on filling.
    """

    def __init__(
        self, run: Callable[[Sequence[Item]], Sequence[Result]], size: int, lanes: int, max_delay: float
    ) -> None:
        self._run, self._size, self._max_delay = run, size, max_delay
        self._lanes = threading.Semaphore(lanes)
        self._changed = threading.Condition()
        self._filling: list[tuple[Item, Future[Result]]] = []
        self._on_their_way = 0

    def submit(self, prepare: Callable[[], Item]) -> Result:
        """Prepare an item on the calling thread, then run it in a batch with whatever else is ready."""
        if self._size == 1:
            return self._run([prepare()])[0]
        result: Future[Result] = Future()
        with self._expected():
            item = prepare()
            with self._changed:
                batch, leads = self._filling, not self._filling
                batch.append((item, result))
                if len(batch) == self._size:
                    self._filling = []
        if leads:
            self._lead(batch)
        return result.result()

    @contextmanager
    def _expected(self) -> Iterator[None]:
        with self._changed:
            self._on_their_way += 1
        try:
            yield
        finally:
            with self._changed:
                self._on_their_way -= 1
                self._changed.notify_all()

    def _lead(self, batch: list[tuple[Item, Future[Result]]]) -> None:
        try:
            with self._changed:
                self._changed.wait_for(lambda: batch is not self._filling or not self._on_their_way, self._max_delay)
            with self._lanes:
                self._seal(batch)
                results = self._run([item for item, _ in batch])
        except BaseException as error:  # the followers must hear even of an interrupt, or they would wait for ever
            self._seal(batch)
            for _, future in batch:
                future.set_exception(error)
        else:
            for (_, future), result in zip(batch, results, strict=True):
                future.set_result(result)

    def _seal(self, batch: list[tuple[Item, Future[Result]]]) -> None:
        with self._changed:
            if batch is self._filling:
                self._filling = []
