"""Writing out what ONNX lets a file leave unsaid, and TIDL does not."""

from typing import Any

import numpy as np

from tidlcheck.edit.builder import Builder
from tidlcheck.fixes.onnx.rewrites import rewrite
from tidlcheck.fixes.rewrite import Build, Match, known, require
from tidlcheck.formats.onnx.nodes import attribute_defaults

_CONVOLUTIONS = ("Conv", "ConvTranspose")
"""Their defaults follow from the weights, so the schema has none."""


@rewrite("write-defaults", cures=["missing-attribute", "wrong-default"], priority=100)
def write_defaults(match: Match) -> Build:
    """Write out the attributes that were left at ONNX's defaults."""
    node = match.node
    require(node.op not in _CONVOLUTIONS, "its defaults depend on its weights")
    defaults = attribute_defaults(node.op, match.graph.opset)
    missing: dict[str, Any] = {name: value for name, value in defaults.items() if name not in node.attrs}
    if node.op == "LayerNormalization" and node.attrs.get("epsilon") == 0:
        # TIDL takes 0 for a value that was left out.
        missing["epsilon"] = float(np.finfo(np.float32).tiny)
    require(missing, "it leaves no attribute at its default")
    return lambda b: b.update(node, **missing)


@rewrite("drop-empty-attributes", priority=100)
def drop_empty_attributes(match: Match) -> Build:
    """Leave out attributes that are empty lists, which means the same."""
    empty = [name for name, value in match.node.attrs.items() if value == ()]
    require(empty, "none of its attributes is empty")
    return lambda b: b.update(match.node, **dict.fromkeys(empty))


@rewrite("zero-bias", cures=["omitted-operand"], ops=["LayerNormalization"], priority=10)
def zero_bias(match: Match) -> Build:
    """Give a LayerNormalization without a bias one of zeros."""
    node = match.node
    require(not node.input(2), "it has a bias")
    shape, dtype = known(match.shape(1)), known(match.dtype(1))

    def build(b: Builder) -> None:
        b.update(node, [*node.inputs[:2], b.constant(np.zeros(shape), dtype)])

    return build


@rewrite("patch-bias", ops=["Conv"], priority=10)
def patch_bias(match: Match) -> Build:
    """Give a patch embedding without a bias one of zeros."""
    node = match.node
    require(not node.input(2), "it has a bias")
    channels, dtype = known(match.shape(1))[0], known(match.dtype(1))

    def build(b: Builder) -> None:
        b.edit.is_proven = True
        b.update(node, [*node.inputs[:2], b.constant(np.zeros(channels), dtype)])

    return build


@rewrite("drop-empty-operands", cures=["omitted-operand"], priority=100)
def drop_empty_operands(match: Match) -> Build:
    """Drop the empty names at the end of a node's inputs."""
    inputs = list(match.node.inputs)
    while inputs and not inputs[-1]:
        inputs.pop()
    require(len(inputs) < len(match.node.inputs), "the omitted input is not its last")
    return lambda b: b.update(match.node, inputs)
