"""Conditions on TensorFlow's operators. Those of the final check are shared with the stand-alone TFLite reader."""

from tidlcheck.checks.tensorflow import layout, operands, windows
from tidlcheck.checks.tflite import windows as final_check

FAMILIES = (layout, operands, windows, final_check)
