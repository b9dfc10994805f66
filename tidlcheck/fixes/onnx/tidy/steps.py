"""The steps of the tidying, in the order in which they run."""

from tidlcheck.fixes.onnx.tidy.affine_grid import expand_affine_grid
from tidlcheck.fixes.onnx.tidy.batch_norm import fold_batch_norm
from tidlcheck.fixes.onnx.tidy.constants import fold_constants, store_constants
from tidlcheck.fixes.onnx.tidy.float64 import narrow_float64
from tidlcheck.fixes.onnx.tidy.inexact import prelu_to_relu, to_float32
from tidlcheck.fixes.onnx.tidy.inline import fold_branches, inline_functions
from tidlcheck.fixes.onnx.tidy.names import mend_names
from tidlcheck.fixes.onnx.tidy.no_ops import remove_no_ops
from tidlcheck.fixes.onnx.tidy.optimizer import apply_optimizer, block_optimizer
from tidlcheck.fixes.onnx.tidy.order import cpu_inputs_first
from tidlcheck.fixes.onnx.tidy.pads import fold_pad
from tidlcheck.fixes.onnx.tidy.transposes import cancel_transposes
from tidlcheck.fixes.onnx.tidy.versions import (
    expand_new_operators,
    lower_ir_version,
    lower_opset,
    raise_opset,
    sort_domains,
)

CLOSING_STEPS = (cpu_inputs_first, apply_optimizer, block_optimizer)
"""These run once the rewrites are done."""

STEPS = (
    inline_functions,
    raise_opset,
    store_constants,
    fold_constants,
    fold_branches,
    remove_no_ops,
    expand_affine_grid,
    expand_new_operators,
    lower_opset,
    lower_ir_version,
    sort_domains,
    cancel_transposes,
    narrow_float64,
    to_float32,
    prelu_to_relu,
    fold_batch_norm,
    fold_pad,
    mend_names,
    *CLOSING_STEPS,
)

ALWAYS = {
    "pin-shapes": "Give the inputs fixed sizes.",
    "sort-nodes": "Put each node after those that it reads from.",
    "remove-dead-nodes": "Remove nodes on which no output depends.",
    "inline-data": "Store external weights inside the file.",
    "write-shapes": "Write every tensor's shape into the file.",
    "carry-options": "Store the options that TIDL needs for this model in its metadata.",
}
"""What reading, editing and writing a model do by themselves, and so cannot be skipped."""
