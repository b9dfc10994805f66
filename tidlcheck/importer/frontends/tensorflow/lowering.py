"""TensorFlow's operators as the layers that TIDL makes of them."""

from functools import partial

import numpy as np

from tidlcheck.analysis.tensorflow.affines import affine
from tidlcheck.findings import Finding
from tidlcheck.graph import Array, Constant, Node, Site
from tidlcheck.graph.tensorflow import CONVOLUTIONS, POOLS, data_inputs, is_channels_first, window
from tidlcheck.graph.tensors import channels_first
from tidlcheck.importer import faults
from tidlcheck.importer.frontends.lowering import OPAQUE, RELU6_BOUNDS, Lowering, Spelling

_ONNX_NAMES = {
    "Relu": "Relu",
    "Sigmoid": "Sigmoid",
    "Tanh": "Tanh",
    "Identity": "Identity",
    "Reshape": "Reshape",
    "Squeeze": "Reshape",
    "Softmax": "Softmax",
    "Add": "Add",
    "MatMul": "Gemm",
    "Mean": "GlobalAveragePool",
    "ResizeBilinear": "Resize",
    "ResizeNearestNeighbor": "Resize",
}
"""The operators whose attributes and constants the passes do not need."""
_NCHW_AXIS = (0, 2, 3, 1)
"""Where each axis of NHWC goes."""

_UNFOLD = "Set foldPreBnConv2D = 0 in the import config, or put a 1x1 Conv2D between them."
_ADVICE = {
    faults.SHIFT_BEFORE_PADDED_CONV.name: _UNFOLD,
    faults.SCALE_BEFORE_GROUPED_CONV.name: _UNFOLD,
    faults.SCALE_THROUGH_CONCAT.name: "Put a 1x1 Conv2D after the concat.",
    faults.PAD_MERGE.name: "Put a 1x1 Conv2D after the Pad, or do without the Pad.",
    faults.DEPTHWISE_FOLD_CRASH.name: "Write the 1x1 depthwise convolution as a FusedBatchNorm.",
    faults.NO_OP_ACTIVATION.name: "Delete the no-op.",
    faults.NO_OP_OUTPUT.name: "Delete the no-op.",
    "unmerged-pad": "Use SAME padding where that is the same, or pad by half the kernel before a VALID convolution.",
}


class TensorFlowLowering(Lowering):
    """A node becomes one layer."""

    def lower(self, site: Site) -> list[Node]:
        node = site.node
        variables = tuple(name for name in data_inputs(node) if name not in site.graph.constants)
        spelling = None
        if variables and self.source.operator(node) is not None and not is_channels_first(site):
            spelling = self._spelling(site, variables)
        return [self.node_for(node, spelling or Spelling(OPAQUE, variables))]

    def advice(self, reported: Finding) -> str | None:
        if reported.name in _ADVICE:
            return _ADVICE[reported.name]
        return None if reported.edge is None else "Keep the two layers apart with a 1x1 Conv2D."

    def _spelling(self, site: Site, variables: tuple[str, ...]) -> Spelling | None:
        """None for a layer that the passes do not look into."""
        op = site.node.op
        x = variables[0]
        producer = site.graph.producers.get(x)
        if op in (*CONVOLUTIONS, *POOLS):
            return self._windowed(site, x)
        if op == "BiasAdd" and producer is not None and producer.op == "MatMul" and site.graph.sole_reader(x):
            # tidl_mergeBiasLayer puts it into the product before the other passes run.
            return Spelling("Identity", (x,))
        if op in ("BiasAdd", "FusedBatchNorm"):
            return self._batch_norm(site, x)
        if op == "Relu6":
            # It is a ReLU layer, which merges once identities are gone. A Clip merges only before that.
            is_behind_identity = producer is not None and producer.op == "Identity"
            return Spelling("Relu", (x,)) if is_behind_identity else Spelling("Clip", (x,), RELU6_BOUNDS)
        if op == "Pad":
            return self._pad(site, x)
        if op == "ConcatV2":
            axis = site.ints(len(site.node.inputs) - 1)
            if site.rank() != 4 or not axis:
                return None
            return Spelling("Concat", variables, {"axis": _NCHW_AXIS[axis[0] % 4]})
        if op in _ONNX_NAMES:
            return Spelling(_ONNX_NAMES[op], variables)
        return None

    def _windowed(self, site: Site, x: str) -> Spelling | None:
        """Without the dilation, which TIDL does not read."""
        node = site.node
        sliding = window(site)
        if sliding is None:
            return None
        attrs: dict[str, object] = {"kernel_shape": sliding.kernel, "strides": sliding.strides}
        if site.attr("padding") == "SAME":
            attrs["auto_pad"] = "SAME_UPPER"
        else:
            attrs["pads"] = sliding.pads
        if node.op in POOLS:
            return Spelling("MaxPool" if node.op == "MaxPool" else "AveragePool", (x,), attrs)
        stored = site.constant(1)
        if stored is None or len(stored.shape) != 4:
            return None
        depth, filters = stored.shape[2:]
        group = 1
        if node.op == "DepthwiseConv2dNative":
            filters, depth, group = depth * filters, 1, depth
        weights = self.new_constant(node, "filter", (filters, depth, *sliding.kernel), partial(_numbers, stored))
        return Spelling("Conv", (x, weights), {**attrs, "group": group})

    def _batch_norm(self, site: Site, x: str) -> Spelling | None:
        terms = affine(site)
        if terms is None:
            return None
        parameters = {
            "scale": terms.scale,
            "shift": terms.shift,
            "mean": np.zeros_like(terms.scale),
            "variance": np.ones_like(terms.scale),
        }
        inputs = [x]
        for role, values in parameters.items():
            inputs.append(self.new_constant(site.node, role, values.shape, partial(values.astype, np.float32)))
        return Spelling("BatchNormalization", tuple(inputs), {"epsilon": 0.0})

    def _pad(self, site: Site, x: str) -> Spelling:
        amounts = site.constant(1)
        if amounts is None or amounts.file or amounts.shape != (4, 2) or amounts.dtype not in ("int32", "int64"):
            return Spelling("Pad", (x,))
        begin, end = amounts.value().T.tolist()
        return Spelling("Pad", (x,), {"pads": channels_first(tuple(begin)) + channels_first(tuple(end))})


def _numbers(constant: Constant) -> Array:
    """A variable's values are not in the graph."""
    if constant.file or constant.dtype != "float32":
        return np.ones(1, np.float32)
    return constant.value()
