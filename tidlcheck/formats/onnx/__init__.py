"""ONNX files: reading, checking and writing."""
