"""TFLite's operators as the layers that TIDL makes of them."""

from functools import partial

import numpy as np

from tidlcheck.findings import Finding
from tidlcheck.graph import Node, Shape, Site
from tidlcheck.graph.tensors import channels_first
from tidlcheck.graph.tflite import (
    ARITHMETIC,
    CONVOLUTIONS,
    POOLS,
    RESIZES,
    activation,
    data_index,
    nominal_pads,
    real_values,
    window,
)
from tidlcheck.importer.frontends.lowering import OPAQUE, RELU6_BOUNDS, Lowering, Spelling

_ONNX_NAMES = {
    "RELU": "Relu",
    "LOGISTIC": "Sigmoid",
    "TANH": "Tanh",
    "RESHAPE": "Reshape",
    "MEAN": "GlobalAveragePool",
    "ADD": "Add",
    "SUB": "Sub",
    "MUL": "Mul",
    "DIV": "Div",
}
_NUMBERS = ("float32", "int32", "int8", "uint8")
_NCHW_AXIS = (0, 2, 3, 1)
"""Where each axis of NHWC goes."""


class TfliteLowering(Lowering):
    """A node becomes its layer, followed by its fused activation if it has one."""

    def lower(self, site: Site) -> list[Node]:
        node = site.node
        spelling = self._spelling(site) or Spelling(OPAQUE, self._variables(site))
        fused = activation(site)
        if fused == "NONE":
            return [self.node_for(node, spelling)]
        inner = (self.new_tensor(node.output),)
        if fused == "RELU":
            after = Spelling("Relu", inner)
        elif fused == "RELU6":
            after = Spelling("Clip", inner, RELU6_BOUNDS)
        else:
            after = Spelling(OPAQUE, inner)
        return [self.node_for(node, spelling, inner), self.node_for(node, after)]

    def advice(self, reported: Finding) -> str | None:
        return None if reported.edge is None else "Keep the two layers apart with a LEAKY_RELU of alpha 1."

    def _variables(self, site: Site) -> tuple[str, ...]:
        return tuple(name for name in site.node.reads if name not in site.graph.constants)

    def _constant(self, site: Site, index: int, shape: Shape) -> str:
        """An input as a float constant of that shape."""
        if site.constant(index) is not None and site.dtype(index) in _NUMBERS:
            load = partial(real_values, site.graph, site.node.input(index))
        else:
            load = partial(np.zeros, 1, np.float32)
        return self.new_constant(site.node, str(index), shape, load)

    def _spelling(self, site: Site) -> Spelling | None:
        """None for a layer that the passes do not look into."""
        node, op = site.node, site.node.op
        x = node.input(data_index(site))
        shape = site.shape(data_index(site))
        result = site.out_shape() if node.outputs else None
        if shape is None or result is None or any(site.type_of(name).shape is None for name in node.reads):
            return None
        if op in ARITHMETIC and self._variables(site):
            return Spelling(_ONNX_NAMES[op], (self._operand(site, 0), self._operand(site, 1)))
        if x in site.graph.constants:
            return None
        if op in (*CONVOLUTIONS, *POOLS, "TRANSPOSE_CONV"):
            return self._windowed(site, x, shape)
        if op == "RELU6":
            return Spelling("Clip", (x,), RELU6_BOUNDS)
        if op in ("MINIMUM", "MAXIMUM") and site.dtype(1) == "float32" and (bound := site.scalar(1)) is not None:
            return Spelling("Clip", (x,), {"max" if op == "MINIMUM" else "min": bound})
        if op == "LEAKY_RELU":
            return Spelling("LeakyRelu", (x,), {"alpha": site.attr("alpha", 0.0)})
        if op == "PAD" and len(shape) == 4 and (pads := site.ints(1)):
            return Spelling("Pad", (x,), {"pads": channels_first(pads[::2]) + channels_first(pads[1::2])})
        if op in RESIZES and len(result) == 4 and 0 not in shape:
            scales = (1.0, 1.0, result[1] / shape[1], result[2] / shape[2])
            mode = "linear" if op == "RESIZE_BILINEAR" else "nearest"
            return Spelling("Resize", (x,), {"scales": scales, "mode": mode})
        if op == "CONCATENATION" and len(shape) == 4:
            return Spelling("Concat", self._variables(site), {"axis": _NCHW_AXIS[site.attr("axis", 0)]})
        if op in _ONNX_NAMES:
            return Spelling(_ONNX_NAMES[op], (x,))
        return None

    def _operand(self, site: Site, index: int) -> str:
        """An operand of arithmetic. A constant is laid out so that it broadcasts against NCHW as it did before."""
        if site.constant(index) is None:
            return site.node.input(index)
        shape = site.shape(index) or ()
        if site.rank(1 - index) == 4 and len(shape) <= 4:
            shape = channels_first((1,) * (4 - len(shape)) + shape)
        return self._constant(site, index, shape)

    def _windowed(self, site: Site, x: str, shape: Shape) -> Spelling | None:
        op = site.node.op
        sliding = window(site)
        if sliding is None:
            return None
        attrs = {
            "kernel_shape": sliding.kernel,
            "strides": sliding.strides,
            "dilations": sliding.dilations,
            "pads": nominal_pads(site, sliding) * 2,
        }
        if op == "AVERAGE_POOL_2D" and sliding.kernel == shape[1:3]:
            return Spelling("GlobalAveragePool", (x,))
        if op in POOLS:
            return Spelling("MaxPool" if op == "MAX_POOL_2D" else "AveragePool", (x,), attrs)

        channels = shape[3]
        stored = site.shape(1) or ()
        if op == "TRANSPOSE_CONV":
            weights = self._constant(site, 1, (channels, stored[0], *sliding.kernel))
            return Spelling("ConvTranspose", (x, weights), attrs)
        if op == "DEPTHWISE_CONV_2D":
            filters, depth, group = stored[3], 1, channels
        else:
            filters, depth, group = stored[0], stored[3], 1
        inputs = [x, self._constant(site, 1, (filters, depth, *sliding.kernel))]
        if site.node.input(2):
            inputs.append(self._constant(site, 2, (filters,)))
        return Spelling("Conv", tuple(inputs), {**attrs, "group": group})
