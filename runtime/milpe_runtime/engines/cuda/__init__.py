"""Buffers, streams and graphs on NVIDIA's `cuda-bindings`, for the engines that run without torch."""
