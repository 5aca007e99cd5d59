"""Memory that is allocated once and reused. CUDA aligns each allocation to the 256 bytes that TensorRT needs."""

import ctypes
import math
from typing import Any

import numpy as np
from cuda.bindings import runtime
from numpy.typing import DTypeLike, NDArray

from milpe_runtime.engines.cuda.api import call


class Allocation:
    """On the device, or `pinned` on the host. It only grows, and growing moves it and drops its content."""

    def __init__(self, pinned: bool = False) -> None:
        self._pinned, self.address, self.size = pinned, 0, 0

    def reserve(self, size: int) -> None:
        if size > self.size:
            size = max(size, self.size * 3 // 2)  # allocating stalls the whole device, so do it rarely
            self.free()
            self.address = int(call("cudaHostAlloc", size, 0) if self._pinned else call("cudaMalloc", size))
            self.size = size

    def free(self) -> None:
        address, self.address, self.size = self.address, 0, 0
        if address:
            call("cudaFreeHost" if self._pinned else "cudaFree", address)


class Tensor:
    """An array on the device, with a pinned twin on the host."""

    def __init__(self, dtype: DTypeLike) -> None:
        self._device, self._pinned = Allocation(), Allocation(pinned=True)
        self.host: NDArray[Any] = np.empty(0, dtype)

    @property
    def address(self) -> int:
        return self._device.address

    def resize(self, shape: tuple[int, ...]) -> None:
        dtype = self.host.dtype
        size = math.prod(shape) * dtype.itemsize
        self.host = np.empty(0, dtype)  # never leave a view of freed memory
        self._device.reserve(size)
        self._pinned.reserve(size)
        memory = (ctypes.c_byte * size).from_address(self._pinned.address)
        self.host = np.ctypeslib.as_array(memory).view(dtype).reshape(shape)

    def upload(self, stream: Any) -> None:
        kind = runtime.cudaMemcpyKind.cudaMemcpyHostToDevice
        call("cudaMemcpyAsync", self.address, self._pinned.address, self.host.nbytes, kind, stream)

    def download(self, stream: Any) -> None:
        kind = runtime.cudaMemcpyKind.cudaMemcpyDeviceToHost
        call("cudaMemcpyAsync", self._pinned.address, self.address, self.host.nbytes, kind, stream)

    def free(self) -> None:
        self.host = np.empty(0, self.host.dtype)
        self._device.free()
        self._pinned.free()
