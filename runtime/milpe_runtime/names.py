"""The names that users choose from. This module imports nothing, so the command line can list them at once."""

AUTO = "auto"
ENGINES = ("onnx", "openvino", "trt", "torch")
PRECISIONS = ("fp32", "fp16", "bf16", "int8")
INTENSITIES = ("window", "equalise")
