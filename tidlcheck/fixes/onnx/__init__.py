"""The tidying and the rewrites of ONNX models."""
