"""TensorRT 11, or TensorRT for RTX, without torch."""
