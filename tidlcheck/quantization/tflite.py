"""A subgraph of a float TFLite model, as ONNX nodes that compute the same in NCHW.

TIDL makes the same layers of both formats. `lint`'s lowering has only what the rules look at, and cannot run.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx

from tidlcheck.analysis.shapes import InferredShapes
from tidlcheck.errors import ModelError
from tidlcheck.formats.onnx.nodes import make_node
from tidlcheck.graph import Array, Constant, Graph, Node, Shape, Site, TensorType
from tidlcheck.graph.tensors import channels_first
from tidlcheck.graph.tflite import POOLS, RESIZES, activation, data_index, reduced_axes, strided_ranges, window
from tidlcheck.graph.views import Window

TO_NCHW, TO_NHWC = (0, 3, 1, 2), (0, 2, 3, 1)
_OPSET = 13
_UNARY = {"RELU": "Relu", "LOGISTIC": "Sigmoid", "TANH": "Tanh", "ELU": "Elu", "CAST": "Identity"}
_BINARY = {"ADD": "Add", "SUB": "Sub", "MUL": "Mul", "DIV": "Div", "MINIMUM": "Min", "MAXIMUM": "Max", "PRELU": "PRelu"}
_CLIPS = {"RELU6": (0.0, 6.0), "RELU_N1_TO_1": (-1.0, 1.0)}


def as_onnx(graph: Graph, inferred: InferredShapes, nodes: Sequence[Node]) -> tuple[Graph, dict[Node, Node]]:
    """The graph of these nodes, and for each of its nodes the one that it stands for. Tensors keep their names."""
    computing = [node for node in nodes if node.output not in inferred.values]
    converter = _Converter(graph, inferred)
    for node in computing:
        converter.convert(node)
    members = set(computing)
    made = [name for node in computing for name in node.outputs]
    reads = dict.fromkeys(name for node in computing for name in node.reads)
    inputs = [name for name in reads if name not in made and name not in inferred.values]
    outputs = [name for name in made if name in graph.output_set or not members.issuperset(graph.readers(name))]
    types = {name: TensorType(inferred.types[name].dtype, channels_first(converter.shape(name))) for name in inputs}
    types.update((name, TensorType(inferred.types[name].dtype)) for name in outputs)
    converted = Graph(
        tuple(converter.origins),
        tuple(inputs),
        tuple(outputs),
        converter.constants,
        types,
        {"": _OPSET},
        native=onnx.ModelProto(),
    )
    return converted, converter.origins


class _Converter:
    def __init__(self, graph: Graph, inferred: InferredShapes) -> None:
        self.origins: dict[Node, Node] = {}
        self.constants: dict[str, Constant] = {}
        self._graph = graph
        self._inferred = inferred
        self._site: Site
        self._count = 0

    def convert(self, node: Node) -> None:
        self._site = site = Site(self._graph, node, self._inferred.types)
        methods: dict[str, Callable[[str], str]] = {
            **dict.fromkeys(("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV"), self._convolution),
            **dict.fromkeys(POOLS, self._pool),
            **dict.fromkeys(RESIZES, self._resize),
            **dict.fromkeys(_BINARY, self._binary),
            **dict.fromkeys(("RESHAPE", "SQUEEZE"), lambda x: self._reshaped(self._as_stored(x))),
            **dict.fromkeys(_UNARY, lambda x: self._add(_UNARY[node.op], x)),
            "RELU6": lambda x: self._clip(x, *_CLIPS["RELU6"]),
            "LEAKY_RELU": lambda x: self._add("LeakyRelu", x, alpha=float(site.attr("alpha", 0))),
            "DEPTH_TO_SPACE": lambda x: self._add("DepthToSpace", x, blocksize=site.attr("block_size")),
            "SPACE_TO_DEPTH": lambda x: self._add("SpaceToDepth", x, blocksize=site.attr("block_size")),
            "ARG_MAX": self._arg_max,
            "CONCATENATION": self._concat,
            "FULLY_CONNECTED": self._dense,
            "MEAN": self._mean,
            "PACK": self._pack,
            "PAD": self._pad,
            "SOFTMAX": self._softmax,
            "STRIDED_SLICE": self._slice,
            "TRANSPOSE": self._transpose,
        }
        if node.op not in methods:
            raise ModelError(f"{node.op} {node.label!r} cannot be simulated on the accelerator; keep it on the CPU")
        result = methods[node.op](node.input(data_index(site)))
        fused = activation(site)
        if fused in _CLIPS:
            self._clip(result, *_CLIPS[fused])
        elif fused in _UNARY:
            self._add(_UNARY[fused], result)
        # The last node takes the name of the model's tensor.
        last, _ = self.origins.popitem()
        self.origins[make_node(last.op, last.inputs, [node.output], **last.attrs)] = node

    def shape(self, tensor: str) -> Shape:
        """As the file has it."""
        shape = self._site.type_of(tensor).shape
        if shape is None:
            raise ModelError(f"the shape of {tensor!r} is not known, so its layer cannot be simulated")
        return shape

    def _fresh(self) -> str:
        self._count += 1
        return f"{self._site.node.output} (step {self._count})"

    def _add(self, op: str, *inputs: str | Array, **attrs: Any) -> str:
        names = []
        for operand in inputs:
            if isinstance(operand, str):
                names.append(operand)
            else:
                names.append(self._fresh())
                self.constants[names[-1]] = Constant.of(operand)
        node = make_node(op, names, [self._fresh()], **attrs)
        self.origins[node] = self._site.node
        return node.output

    def _values(self, index: int) -> Array:
        name = self._site.node.input(index)
        if name not in self._inferred.values:
            raise ModelError(f"{self._site.node.label!r} cannot be simulated, as its input {name!r} is not constant")
        return self._inferred.values[name].value()

    def _floats(self, index: int) -> Array:
        return np.asarray(self._values(index), np.float32)

    def _axis(self, axis: int, tensor: str) -> int:
        rank = len(self.shape(tensor))
        return TO_NHWC[axis % rank] if rank == 4 else axis % rank

    def _as_stored(self, tensor: str) -> str:
        return self._add("Transpose", tensor, perm=TO_NHWC) if len(self.shape(tensor)) == 4 else tensor

    def _as_held(self, result: str) -> str:
        """From the node's result in the file's order."""
        is_image = len(self.shape(self._site.node.output)) == 4
        return self._add("Transpose", result, perm=TO_NCHW) if is_image else result

    def _reshaped(self, result: str) -> str:
        return self._as_held(self._add("Reshape", result, np.array(self.shape(self._site.node.output), np.int64)))

    def _operand(self, index: int) -> str | Array:
        """In the layout of the node's result."""
        name, is_image = self._site.node.input(index), len(self.shape(self._site.node.output)) == 4
        shape = (1,) * (4 - len(self.shape(name))) + self.shape(name)
        if name in self._inferred.values:
            values = self._floats(index)
            return np.ascontiguousarray(values.reshape(shape).transpose(TO_NCHW)) if is_image else values
        if is_image and len(self.shape(name)) < 4:
            return self._add("Transpose", self._add("Reshape", name, np.array(shape, np.int64)), perm=TO_NCHW)
        return name

    def _window(self) -> Window:
        own = window(self._site)
        if own is None:
            raise ModelError(f"the window of {self._site.node.label!r} is not known")
        return own

    def _clip(self, x: str, low: float, high: float) -> str:
        return self._add("Clip", x, np.array(low, np.float32), np.array(high, np.float32))

    def _convolution(self, x: str) -> str:
        node, own = self._site.node, self._window()
        attrs = {"strides": own.strides, "dilations": own.dilations, "pads": own.pads}
        bias_at = 3 if node.op == "TRANSPOSE_CONV" else 2
        bias = [self._floats(bias_at)] if node.input(bias_at) else []
        order = TO_NCHW if node.op == "CONV_2D" else (3, 0, 1, 2)
        weights = np.ascontiguousarray(self._floats(1).transpose(order))
        if node.op != "TRANSPOSE_CONV":
            return self._add("Conv", x, weights, *bias, group=self.shape(x)[3] // weights.shape[1], **attrs)
        axes = zip(
            self.shape(x)[1:3], self.shape(node.output)[1:3], own.strides, own.extent, own.begin, own.end, strict=True
        )
        extra = [out - (stride * (n - 1) + extent - begin - end) for n, out, stride, extent, begin, end in axes]
        return self._add("ConvTranspose", x, weights, *bias, output_padding=extra, **attrs)

    def _pool(self, x: str) -> str:
        own, is_max = self._window(), self._site.node.op == "MAX_POOL_2D"
        if not is_max and own.kernel == self.shape(x)[1:3] and self.shape(self._site.node.output)[1:3] == (1, 1):
            return self._add("GlobalAveragePool", x)
        op = "MaxPool" if is_max else "AveragePool"
        return self._add(op, x, kernel_shape=own.kernel, strides=own.strides, pads=own.pads)

    def _mean(self, x: str) -> str:
        axes = reduced_axes(self._site) or ()
        if axes == (1, 2) and len(self.shape(x)) == 4:
            pooled = self._add("GlobalAveragePool", x)
            return pooled if len(self.shape(self._site.node.output)) == 4 else self._reshaped(pooled)
        return self._reshaped(self._add("ReduceMean", self._as_stored(x), axes=axes))

    def _dense(self, x: str) -> str:
        weights = self._floats(1)
        rows = self._add("Reshape", self._as_stored(x), np.array([-1, weights.shape[1]], np.int64))
        bias = [self._floats(2)] if self._site.node.input(2) else []
        product = self._add("Gemm", rows, weights, *bias, transB=1)
        return product if len(self.shape(self._site.node.output)) == 2 else self._reshaped(product)

    def _binary(self, x: str) -> str:
        op, operands = self._site.node.op, (self._operand(0), self._operand(1))
        if op in ("MINIMUM", "MAXIMUM") and not isinstance(operands[1], str) and operands[1].size == 1:
            bound, most = float(operands[1].flat[0]), float(np.finfo(np.float32).max)
            return self._clip(x, -most, bound) if op == "MINIMUM" else self._clip(x, bound, most)
        return self._add(_BINARY[op], *operands)

    def _concat(self, x: str) -> str:
        node = self._site.node
        operands = [self._operand(index) for index in range(len(node.inputs))]
        return self._add("Concat", *operands, axis=self._axis(self._site.attr("axis", 0), node.output))

    def _pack(self, x: str) -> str:
        node = self._site.node
        axis = self._site.attr("axis", 0) % len(self.shape(node.output))
        shape = np.array((*self.shape(x)[:axis], 1, *self.shape(x)[axis:]), np.int64)
        parts = [self._add("Reshape", self._as_stored(name), shape) for name in node.inputs]
        return self._as_held(self._add("Concat", *parts, axis=axis))

    def _pad(self, x: str) -> str:
        begin, end = (channels_first(tuple(side)) for side in self._values(1).T.tolist())
        return self._add("Pad", x, np.array(begin + end, np.int64))

    def _resize(self, x: str) -> str:
        site, is_linear = self._site, self._site.node.op == "RESIZE_BILINEAR"
        coordinates, rounding = "asymmetric", "floor"
        if site.attr("align_corners"):
            coordinates, rounding = "align_corners", "round_prefer_ceil"
        elif site.attr("half_pixel_centers"):
            coordinates, rounding = "half_pixel", "round_prefer_ceil"
        sizes = np.array(channels_first(self.shape(site.node.output)), np.int64)
        mode = "linear" if is_linear else "nearest"
        return self._add(
            "Resize", x, "", "", sizes, mode=mode, coordinate_transformation_mode=coordinates, nearest_mode=rounding
        )

    def _softmax(self, x: str) -> str:
        beta = self._site.attr("beta", 1.0)
        scaled = x if beta == 1 else self._add("Mul", x, np.array(beta, np.float32))
        return self._add("Softmax", scaled, axis=self._axis(-1, x))

    def _arg_max(self, x: str) -> str:
        return self._reshaped(self._add("ArgMax", self._as_stored(x), axis=int(self._values(1).flat[0])))

    def _slice(self, x: str) -> str:
        ranges = strided_ranges(self._site)
        if ranges is None:
            raise ModelError(f"the slice that {self._site.node.label!r} takes is not known")
        starts, steps = [cut.start for cut in ranges], [cut.step for cut in ranges]
        ends = [cut.stop if cut.stop >= 0 else -(2**31) for cut in ranges]
        bounds = (np.array(values, np.int64) for values in (starts, ends, list(range(len(ranges))), steps))
        return self._reshaped(self._add("Slice", self._as_stored(x), *bounds))

    def _transpose(self, x: str) -> str:
        return self._as_held(self._add("Transpose", self._as_stored(x), perm=self._values(1).tolist()))
