"""A CUDA stream that replays repeated work as a graph, and times it."""

import logging
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

from cuda.bindings import runtime

from milpe_runtime.engines.cuda.api import call
from milpe_runtime.errors import EngineError

logger = logging.getLogger(__name__)


class Stream:
    def __init__(self, use_graphs: bool) -> None:
        self._use_graphs, self._has_run = use_graphs, False
        self._graph: Any = None
        with ExitStack() as owned:
            self.handle = call("cudaStreamCreateWithFlags", runtime.cudaStreamNonBlocking)
            owned.callback(call, "cudaStreamDestroy", self.handle)
            self._start = call("cudaEventCreate")
            owned.callback(call, "cudaEventDestroy", self._start)
            self._end = call("cudaEventCreate")
            owned.callback(call, "cudaEventDestroy", self._end)
            owned.callback(self.forget)
            self._owned = owned.pop_all()

    def run(self, enqueue: Callable[[], None]) -> None:
        """Run the work to its end. It must be the same work, on the same buffers, until `forget` is called.

        The first run is a plain one, since libraries set themselves up during it, and that cannot be captured.
        """
        try:
            if self._has_run and self._use_graphs and self._graph is None:
                self._capture(enqueue)
            call("cudaEventRecord", self._start, self.handle)
            if self._graph is None:
                enqueue()
            else:
                call("cudaGraphLaunch", self._graph, self.handle)
            call("cudaEventRecord", self._end, self.handle)
        finally:
            self.synchronise()  # also after a failure: the buffers are about to be reused
        self._has_run = True

    @property
    def replays(self) -> bool:
        return self._graph is not None

    def synchronise(self) -> None:
        call("cudaStreamSynchronize", self.handle)

    def seconds(self) -> float:
        return float(call("cudaEventElapsedTime", self._start, self._end)) / 1000

    def forget(self) -> None:
        graph, self._graph, self._has_run = self._graph, None, False
        if graph is not None:
            call("cudaGraphExecDestroy", graph)

    def close(self) -> None:
        self._owned.close()

    def _capture(self, enqueue: Callable[[], None]) -> None:
        # Thread-local mode lets the other lane allocate and synchronise meanwhile.
        call("cudaStreamBeginCapture", self.handle, runtime.cudaStreamCaptureMode.cudaStreamCaptureModeThreadLocal)
        recorded = None
        try:
            try:
                enqueue()
            finally:
                with suppress(EngineError):
                    recorded = call("cudaStreamEndCapture", self.handle)
            if recorded is None:
                raise EngineError("the capture was invalidated")
            self._graph = call("cudaGraphInstantiate", recorded, 0)
        except EngineError as error:
            logger.info("running without CUDA graphs: %s", error)
            self._use_graphs = False
        finally:
            if recorded is not None:
                call("cudaGraphDestroy", recorded)
