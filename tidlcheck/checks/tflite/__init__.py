"""Conditions on TFLite's operators. Those on TIDL's layers are shared with ONNX, through the tables' `like`."""

from tidlcheck.checks.tflite import arithmetic, layout, operands, windows

FAMILIES = (arithmetic, layout, operands, windows)
