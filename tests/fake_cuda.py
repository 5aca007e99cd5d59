"""CUDA's runtime on host memory. It tests milpe's buffer and stream logic, and proves nothing about a GPU.

Work on a stream waits until that stream is synchronised, and new memory holds junk, so that an early read shows.
"""

import ctypes
import itertools
from types import SimpleNamespace

import numpy as np
from cuda.bindings import runtime

OK = runtime.cudaError_t.cudaSuccess


class FakeCuda:
    def __init__(self, monkeypatch):
        self.live, self.calls = {}, []
        self.fail = lambda name: False
        self._numbers, self._capturing = itertools.count(1), {}
        for name in dir(self):
            if name.startswith("cuda"):
                monkeypatch.setattr(runtime, name, self._wrap(name, getattr(runtime, name)))

    def _wrap(self, name, real):
        def function(*arguments):
            real(*arguments)  # with no driver this only checks the arguments' number and types
            self.calls.append(name)
            if self.fail(name):
                if name == "cudaStreamEndCapture":
                    self._capturing.pop(int(arguments[0]))
                return runtime.cudaError_t.cudaErrorUnknown, None
            result = getattr(self, name)(*arguments)
            return (OK,) if result is None else (OK, result)

        return function

    def _new(self, kind, content):
        handle = kind(next(self._numbers))
        self.live[int(handle)] = content
        return handle

    def _release(self, handle):
        del self.live[int(handle)]

    def _queue(self, stream):
        return self._capturing.get(int(stream), self.live[int(stream)])

    def _require_allocated(self, address, size):
        blocks = [it for it in list(self.live.values()) if isinstance(it, np.ndarray)]
        assert any(it.ctypes.data <= address <= it.ctypes.data + it.size - size for it in blocks)

    def cudaMalloc(self, size):
        block = np.full(size, 0xAB, np.uint8)
        self.live[block.ctypes.data] = block
        return block.ctypes.data

    def cudaHostAlloc(self, size, flags):
        return self.cudaMalloc(size)

    def cudaMemcpyAsync(self, target, source, size, kind, stream):
        def copy():
            self._require_allocated(target, size)
            self._require_allocated(source, size)
            ctypes.memmove(target, source, size)

        self._queue(stream).append(copy)

    def cudaStreamCreateWithFlags(self, flags):
        return self._new(runtime.cudaStream_t, [])

    def cudaStreamSynchronize(self, stream):
        assert int(stream) not in self._capturing
        while work := self.live[int(stream)]:
            work.pop(0)()

    def cudaStreamBeginCapture(self, stream, mode):
        self._capturing[int(stream)] = []

    def cudaStreamEndCapture(self, stream):
        return self._new(runtime.cudaGraph_t, self._capturing.pop(int(stream)))

    def cudaGraphInstantiate(self, graph, flags):
        return self._new(runtime.cudaGraphExec_t, self.live[int(graph)])

    def cudaGraphLaunch(self, graph, stream):
        self._queue(stream).extend(self.live[int(graph)])

    def cudaEventCreate(self):
        return self._new(runtime.cudaEvent_t, None)

    def cudaEventRecord(self, event, stream):
        assert {int(event), int(stream)} <= self.live.keys()

    def cudaEventElapsedTime(self, start, end):
        return 1.0

    def cudaGetDeviceCount(self):
        return 1

    def cudaGetDevice(self):
        return 0

    def cudaSetDevice(self, index):
        assert index == 0

    def cudaGetDeviceProperties(self, index):
        return SimpleNamespace(name=b"Fake", major=9, minor=0)

    cudaFree = cudaFreeHost = cudaStreamDestroy = cudaEventDestroy = cudaGraphDestroy = cudaGraphExecDestroy = _release
