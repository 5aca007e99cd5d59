"""INT8 forms of an exported extractor, in ONNX's quantise/dequantise (Q/DQ) notation."""
