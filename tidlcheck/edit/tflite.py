"""Building the nodes that replace part of a TFLite graph."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from tidlcheck.analysis.tflite.inference import output_shapes
from tidlcheck.edit.base import BaseBuilder, Operand
from tidlcheck.graph import Array, Node, Shape, Site, TensorType


class TfliteBuilder(BaseBuilder):
    """Each method that adds a node returns its output's name, whose type is inferred at once."""

    def op(self, op: str, *operands: Operand, **attrs: Any) -> str:
        inputs = tuple(self._operands(operands))
        output = self._workshop.fresh_name(f"{self._stem}/{op.lower()}")
        node = Node("", op, inputs, (output,), attrs)
        shapes = output_shapes(
            Site(dataclasses.replace(self._workshop.graph, constants=self._values), node, self._types)
        )
        if shapes is None:
            raise ValueError(f"the shape of the new {op} is not fixed")
        dtype = self._types[inputs[2 if op == "TRANSPOSE_CONV" else 0]].dtype
        self._types[output] = self.edit.stored[output] = TensorType(dtype, shapes[0])
        self.edit.added.append(node)
        return output

    def like(self, node: Node, inputs: Sequence[str] | None = None, **attrs: Any) -> str:
        """A new node of the same operator, with other inputs or options."""
        return self.op(node.op, *(inputs or node.inputs), **{**node.attrs, **attrs})

    def rewire(self, node: Node, inputs: Sequence[str]) -> None:
        """Keep a node and its output, with other inputs."""
        self.edit.removed.append(node)
        self.edit.added.append(msgspec.structs.replace(node, inputs=tuple(inputs)))

    def ints(self, values: Sequence[int] | Sequence[Sequence[int]]) -> str:
        return self.constant(values, "int32")

    def barrier(self, x: str) -> str:
        """An identity that TIDL keeps as a layer and merges with nothing."""
        return self.op("LEAKY_RELU", x, alpha=1.0)

    def add(self, x: str, y: Operand, activation: str = "NONE") -> str:
        return self.op("ADD", x, y, fused_activation_function=activation)

    def slice(self, x: str, axis: int, start: int, end: int) -> str:
        shape = self.shape(x)
        if (start, end) == (0, shape[axis]):
            return x
        begin = [start * (at == axis) for at in range(len(shape))]
        stop = [end if at == axis else length for at, length in enumerate(shape)]
        return self.op("STRIDED_SLICE", x, self.ints(begin), self.ints(stop), self.ints([1] * len(shape)))

    def pad(self, x: str, begin: Shape, end: Shape) -> str:
        """Zeros around H and W."""
        if not any(begin + end):
            return x
        return self.op("PAD", x, self.ints([(0, 0), *zip(begin, end, strict=True), (0, 0)]))

    def pool(self, op: str, x: str, kernel: Shape, strides: Shape, padding: str = "VALID") -> str:
        sizes = dict(zip(("filter_height", "filter_width", "stride_h", "stride_w"), kernel + strides, strict=True))
        return self.op(op, x, padding=padding, **sizes)

    def convolve(self, op: str, x: str, weights: Array, bias: Operand | None = None, **attrs: Any) -> str:
        """By default VALID, undilated, of stride 1 and with a bias of zeros, which TFLite wants written."""
        is_depthwise = op == "DEPTHWISE_CONV_2D"
        channels = weights.shape[3 if is_depthwise else 0]
        options: dict[str, Any] = {"padding": "VALID", "stride_h": 1, "stride_w": 1}
        if is_depthwise:
            options["depth_multiplier"] = channels // self.shape(x)[3]
        bias = np.zeros(channels, np.float32) if bias is None else bias
        return self.op(op, x, weights, bias, **{**options, **attrs})

    def activate(self, x: str, activation: str) -> str:
        """A fused activation, as nodes of its own."""
        return x if activation == "NONE" else self.op(activation, x)
