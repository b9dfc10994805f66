"""From the importer's merged layers to the layers that the device runs.

The importer's model stops where verdicts do. TIDL goes on: it splits a LayerNormalization in three, makes a table and
an Add of a Sub, and gives each constant operand a layer. Those steps decide where values are rounded.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tidlcheck.analysis.cost import multiply_accumulates
from tidlcheck.edit.cut import Cutter
from tidlcheck.errors import ModelError
from tidlcheck.graph import Array, Node, Shape, Site, TensorType
from tidlcheck.graph.views import Window, padding, permutation, reduced_axes, sampling, softmax_axis, window
from tidlcheck.importer.layers.kinds import CONVOLUTIONS, ActivationType, LayerKind
from tidlcheck.importer.layers.parameters import MergedLayer, MergedNetwork, Parameters
from tidlcheck.importer.layers.passes.quantizers import quantizer_range
from tidlcheck.quantization.layers import Function, Kind, Layer, Quantizer, Subgraph

_TABLES = frozenset(
    "Sigmoid Tanh HardSigmoid Elu HardSwish Mish Exp Log Sqrt Erf Abs Neg Floor Pow Swish "  # noqa: SIM905
    "Sin Cos Tan Sinh Cosh Asin Acos Atan Asinh".split()
)
_FUSED_TABLES = {
    ActivationType.GELU: "Gelu",
    ActivationType.SILU: "SiLU",
    ActivationType.SWISH: "Swish",
    ActivationType.LOGIT: "Logit",
}
_DEFAULT_ALPHAS = {"HardSigmoid": 0.2, "Elu": 1.0, "Swish": 1.0, "LeakyRelu": 0.01}
_RESHAPES = frozenset({"Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Cast", "Dropout", "DropOut"})
_RUN_AS_THEY_ARE = {
    **dict.fromkeys(("Pad", "Gather", "DepthToSpace", "SpaceToDepth", "ReduceMax", "ReduceMin"), Kind.MOVE),
    **dict.fromkeys(("ArgMax", "ArgMin"), Kind.ARG_EXTREME),
    "MaxPool": Kind.MAX_POOL,
}
_ELEMENTWISE = {"Add": Kind.ADD, "Sum": Kind.ADD, "Mul": Kind.MUL, "Max": Kind.MAX, "Min": Kind.MIN}


def lower(network: MergedNetwork, is_asymmetric: bool = False) -> Subgraph:
    """Reads no large weights. Raises ModelError if a tensor's shape is not known."""
    return _Lowering(network, is_asymmetric).subgraph()


class _Lowering:
    def __init__(self, network: MergedNetwork, is_asymmetric: bool) -> None:
        self._is_asymmetric = is_asymmetric
        self._network = network
        self._graph = network.graph
        self._cutter = Cutter(network.graph, network.inferred)
        self._layers: dict[str, Layer] = {}
        self._merged: MergedLayer
        """The layer that is being lowered."""
        self._site: Site
        self._open_ends: set[str] = set()
        """Outputs of the last step of a norm, into which TIDL still merges what follows."""
        self._uses: dict[str, int] = dict.fromkeys(network.outputs.values(), 1)
        for merged in network.layers:
            for name in merged.inputs.values():
                self._uses[name] = self._uses.get(name, 0) + 1

    def subgraph(self) -> Subgraph:
        inputs = [input for input in self._network.inputs if not self._is_constant(input.name)]
        for input in inputs:
            name = input.name
            dtype = self._network.inferred.types[name].dtype or "float32"
            kind = Kind.INDICES if dtype in ("int32", "int64") else Kind.INPUT
            quantizer = self._quantizer(input.nodes)
            self._layers[name] = Layer(kind, name, (), self._shape(name), (), dtype=dtype, quantizer=quantizer)
            if input.activation is not None:
                self._layers[name] = dataclasses.replace(self._layers[name], activation=input.activation)
            if input.output != name:
                self._layers[input.output] = Layer(Kind.RESHAPE, input.output, (name,), self._shape(name), input.nodes)
        for merged in self._network.layers:
            self._merged = merged
            self._site = Site(self._graph, merged.node, self._network.inferred.types)
            self._lower()
        if any(name not in self._layers for layer in self._layers.values() for name in layer.inputs):
            raise ModelError("a layer computes on constants alone; fold them with 'tidlcheck fix'")
        return Subgraph(tuple(self._layers.values()), tuple(input.name for input in inputs), self._network.outputs)

    def _lower(self) -> None:
        op = self._merged.node.op
        by_op: dict[str, Callable[[], object]] = {
            **dict.fromkeys(_TABLES | {"Logistic"}, self._table),
            **dict.fromkeys(_RESHAPES | {"QuantizeLinear", "DequantizeLinear"}, self._reshape),
            **dict.fromkeys(_ELEMENTWISE, self._elementwise),
            **dict.fromkeys(("Sub", "Div"), self._inverse_operation),
            **dict.fromkeys(("PRelu", "LeakyRelu"), self._leaky),
            **dict.fromkeys(("MatMul", "Gemm"), self._matmul),
            **dict.fromkeys(("ReduceMean", "ReduceSum"), self._reduction),
            **dict.fromkeys(("AveragePool", "GlobalAveragePool"), self._average),
            **dict.fromkeys(("Resize", "Upsample"), self._resize),
            **dict.fromkeys(("ScatterND", "ScatterElements"), self._scatter),
            "Concat": self._concat,
            "Expand": self._expand,
            "InstanceNormalization": self._instance_norm,
            "LayerNormalization": self._layer_norm,
            "Softmax": self._softmax,
            "TopK": self._top_k,
            "Transpose": self._transpose,
        }
        lower_it = self._lowering_of_merge() or by_op.get(op)
        if lower_it is None:
            self._run_as_it_is(_RUN_AS_THEY_ARE.get(op, Kind.OTHER))
        else:
            lower_it()

    def _lowering_of_merge(self) -> Callable[[], object] | None:
        """For a layer that the merges have changed. Any other is lowered by its operator."""
        merged = self._merged
        if merged.function is not None:
            return self._fused_function
        if merged.kind in CONVOLUTIONS:
            return self._convolution
        if merged.kind is LayerKind.PATCH_EMBEDDING:
            return self._patch_embedding
        if merged.kind is LayerKind.GEMM and merged.parameters is not None:
            return self._dense
        if merged.kind in (LayerKind.BATCH_NORM, LayerKind.RELU, LayerKind.CLIP):
            return self._affine
        if merged.kind is LayerKind.LAYER_NORM and merged.node.op == "ReduceMean":
            return self._fused_layer_norm
        if merged.kind is LayerKind.RESHAPE and any(node.op == "Concat" for node in merged.nodes):
            return self._fused_moves
        if merged.kind is LayerKind.SLICE:
            return self._slices
        return None

    # Tensors

    def _shape(self, tensor: str) -> Shape:
        shape = self._network.inferred.types.get(tensor, TensorType()).shape
        if shape is None:
            raise ModelError(f"the shape of {tensor!r} is not known, so its layer cannot be simulated")
        return shape

    def _quantizer(self, nodes: Sequence[Node]) -> Quantizer | None:
        """Of several, the last one counts."""
        for node in reversed(nodes):
            if node.op == "QuantizeLinear" and not self._is_constant(node.input(0)):
                site = Site(self._graph, node, self._network.inferred.types)
                low, high = quantizer_range(site)
                if low is None or high is None:
                    return None
                return Quantizer(node, low, high, int(site.scalar(2) or 0))
        return None

    def _is_constant(self, tensor: str) -> bool:
        return tensor in self._graph.constants or tensor in self._network.inferred.values

    def _values(self, index: int) -> Array:
        return self._loader(index)()

    def _computed_parameter(self, name: str) -> ModelError:
        node = self._merged.node
        return ModelError(f"{node.op} {node.label!r} cannot be simulated: TIDL takes {name!r} for a constant")

    def _loader(self, index: int) -> Callable[[], Array]:
        name = self._merged.node.input(index)
        constant = self._graph.constants.get(name) or self._network.inferred.values.get(name)
        if constant is None:
            raise self._computed_parameter(name)
        return lambda: np.asarray(constant.value(), np.float32)

    def _operand(self, index: int = 0) -> str:
        """The layer output that serves as the node's input."""
        name = self._merged.node.input(index)
        if not self._is_constant(name):
            return self._merged.inputs[name]
        load = self._loader(index)
        return self._constant(self._site.shape(index) or (), Parameters(lambda: (load(), None)))

    def _variable(self) -> str:
        return next(iter(self._merged.inputs.values()))

    def _constant(self, shape: Shape, parameters: Parameters) -> str:
        return self._step(Kind.CONSTANT, (), shape, parameters=parameters)

    def _constant_of(self, values: Array) -> str:
        return self._constant(values.shape, Parameters.of(np.asarray(values, np.float32)))

    def _step(self, kind: Kind, inputs: tuple[str, ...], shape: Shape, **fields: Any) -> str:
        """Add a layer inside the node, and give its output's name."""
        name = f"{self._merged.outputs[0]} ({kind.value})"
        while name in self._layers or name in self._graph.producers:
            name += "'"
        self._layers[name] = Layer(kind, name, inputs, shape, self._merged.nodes, is_inner=True, **fields)
        return name

    def _finish(self, kind: Kind, inputs: tuple[str, ...], output: int = 0, **fields: Any) -> str:
        """Add the layer that makes the node's output."""
        name = self._merged.outputs[output]
        fields.setdefault("activation", self._merged.activation if output == 0 else None)
        fields.setdefault("quantizer", self._quantizer(self._merged.nodes) if output == 0 else None)
        fields.setdefault("nodes", self._merged.nodes)
        self._layers[name] = Layer(kind, name, inputs, self._shape(name), **fields)
        return name

    def _run_as_it_is(self, kind: Kind, output: int = 0) -> None:
        node = self._merged.node
        if self._merged.pad is not None:
            self._finish(kind, (self._variable(),), piece=self._cutter.piece([self._merged.pad, node], [node.output]))
            return
        piece = self._cutter.piece([node], [node.outputs[output]])
        piece = dataclasses.replace(piece, constants={**piece.constants, **self._dequantised(node)})
        piece = dataclasses.replace(piece, inputs=tuple(name for name in piece.inputs if name not in piece.constants))
        for name in piece.inputs:
            if name not in self._merged.inputs:
                raise self._computed_parameter(name)
        self._finish(kind, tuple(self._merged.inputs[name] for name in piece.inputs), output, piece=piece)

    def _dequantised(self, node: Node) -> dict[str, Any]:
        return {name: self._graph.constants[name] for name in node.reads if name in self._graph.constants}

    # Layers with weights

    def _window(self) -> Window:
        own = window(self._site)
        if own is None:
            raise ModelError(f"the window of {self._merged.node.label!r} is not known")
        pad = self._merged.pad and padding(self._site.at(self._merged.pad))
        if not pad:
            return own
        count = len(own.kernel)
        begin = tuple(a + b for a, b in zip(own.begin, pad.begin[-count:], strict=True))
        end = tuple(a + b for a, b in zip(own.end, pad.end[-count:], strict=True))
        return Window(own.kernel, own.strides, own.dilations, begin, end)

    def _convolution(self) -> None:
        self._finish(
            Kind.CONVOLUTION if self._merged.node.op == "Conv" else Kind.DECONVOLUTION,
            (self._variable(),),
            parameters=self._merged.parameters,
            window=self._window(),
            group=self._site.attr("group", 1),
            multiply_accumulates=multiply_accumulates(self._site),
        )

    def _patch_embedding(self) -> None:
        """A matrix product of the patches with a constant, and an Add of the bias."""
        folded, source = self._merged.parameters, self._variable()
        assert folded is not None
        batch, channels, height, width = self._layers[source].shape
        _, filters, rows, columns = self._shape(self._merged.outputs[0])
        tall, wide = self._window().kernel
        if (rows * tall, columns * wide) != (height, width):
            self._convolution()
            return
        depth = channels * tall * wide
        split = self._step(Kind.RESHAPE, (source,), (batch, channels, rows, tall, columns, wide))
        moved = self._step(
            Kind.TRANSPOSE, (split,), (batch, channels, tall, wide, rows, columns), axes=(0, 1, 3, 5, 2, 4)
        )
        patches = self._step(Kind.RESHAPE, (moved,), (batch, depth, rows * columns))
        weights = self._constant((filters, depth), Parameters(lambda: (folded.weights.reshape(filters, depth), None)))
        shape, work = (batch, filters, rows * columns), multiply_accumulates(self._site)
        product = self._step(Kind.MATMUL, (weights, patches), shape, multiply_accumulates=work)
        if folded.bias is not None:
            product = self._step(Kind.ADD, (product, self._constant_of(folded.bias.reshape(-1, 1))), shape)
        self._finish(Kind.RESHAPE, (product,))

    def _dense(self) -> None:
        folded, source = self._merged.parameters, self._variable()
        assert folded is not None
        if self._site.attr("transA"):
            source = self._swap_last_axes(source)
        shape, work = self._shape(self._merged.outputs[0]), multiply_accumulates(self._site)
        if self._merged.node.op == "Conv" or shape[0] == 1 or not self._merged.node.input(2):
            self._finish(Kind.DENSE, (source,), parameters=folded, multiply_accumulates=work)
            return
        # With several rows, the bias is a layer of its own.
        weights = self._constant(
            (self._layers[source].shape[-1], shape[-1]), Parameters(lambda: (folded.weights, None))
        )
        product = self._step(Kind.MATMUL, (source, weights), shape, multiply_accumulates=work)
        assert folded.bias is not None
        self._finish(Kind.ADD, (product, self._constant_of(folded.bias)))

    def _swap_last_axes(self, tensor: str) -> str:
        *outer, rows, columns = self._layers[tensor].shape
        axes = (*range(len(outer)), len(outer) + 1, len(outer))
        return self._step(Kind.TRANSPOSE, (tensor,), (*outer, columns, rows), axes=axes)

    def _matmul(self) -> None:
        left, right = self._operand(0), self._operand(1)
        if self._site.attr("transA"):
            left = self._swap_last_axes(left)
        if self._site.attr("transB"):
            right = self._swap_last_axes(right)
        work = multiply_accumulates(self._site)
        if not self._merged.node.input(2):
            self._finish(Kind.MATMUL, (left, right), multiply_accumulates=work)
            return
        product = self._step(
            Kind.MATMUL, (left, right), self._shape(self._merged.outputs[0]), multiply_accumulates=work
        )
        self._finish(Kind.ADD, (product, self._operand(2)))

    def _reduction(self) -> None:
        """A matrix product with a constant column."""
        source = self._variable()
        shape, axes = self._layers[source].shape, reduced_axes(self._site) or ()
        kept = tuple(axis for axis in range(len(shape)) if axis not in axes)
        count = math.prod(shape[axis] for axis in axes)
        if kept + axes != tuple(range(len(shape))):
            source = self._step(Kind.TRANSPOSE, (source,), tuple(shape[a] for a in kept + axes), axes=kept + axes)
        rows = self._step(Kind.RESHAPE, (source,), (math.prod(shape) // max(count, 1), count))
        column = np.full((count, 1), 1 / count if self._merged.node.op == "ReduceMean" else 1)
        self._finish(Kind.MATMUL, (rows, self._constant_of(column)))

    def _affine(self) -> None:
        source = self._variable()
        if source in self._open_ends and self._uses[source] == 1 and self._merges_into_norm(self._layers[source]):
            return
        self._finish(Kind.AFFINE, (source,), parameters=self._merged.parameters)

    def _merges_into_norm(self, last: Layer) -> bool:
        """A norm's learnt terms are ordinary layers, which take in a Relu or an affine as such layers do."""
        merged = self._merged
        is_activation = all(node.op in ("Relu", "Clip") for node in merged.nodes)
        if last.kind is Kind.ADD and not is_activation:
            return False
        if last.kind is Kind.AFFINE and merged.node.op == "Clip":
            return False
        parameters = last.parameters
        if parameters is not None and merged.parameters is not None:
            assert parameters.bias is not None and merged.parameters.bias is not None
            scale = merged.parameters.weights
            parameters = Parameters.of(parameters.weights * scale, parameters.bias * scale + merged.parameters.bias)
        del self._layers[last.output]
        name = merged.outputs[0]
        self._layers[name] = dataclasses.replace(
            last, output=name, nodes=last.nodes + merged.nodes, activation=merged.activation, parameters=parameters
        )
        return True

    def _leaky(self) -> None:
        if self._merged.node.op == "PRelu":
            slope = self._values(1)
        elif self._is_asymmetric:
            self._table()
            return
        else:
            slope = np.full(1, self._site.attr("alpha", _DEFAULT_ALPHAS["LeakyRelu"]), np.float32)
        unit = Parameters.of(np.ones(1, np.float32), np.zeros(1, np.float32))
        self._finish(Kind.AFFINE, (self._variable(),), parameters=unit, slope=slope, activation=None)

    # Tables

    def _table(self) -> None:
        op = self._merged.node.op
        alpha = self._site.attr("alpha", _DEFAULT_ALPHAS.get(op, 0.0))
        if op == "Pow":
            alpha = float(self._values(1).flat[0])
        function = Function("Sigmoid" if op == "Logistic" else op, alpha, self._site.attr("beta", 0.5))
        self._finish(Kind.TABLE, (self._variable(),), function=function, activation=None)

    def _fused_function(self) -> None:
        assert self._merged.function is not None
        name = _FUSED_TABLES[self._merged.function]
        node = self._merged.node
        alpha = 0.0
        if name == "Swish":
            factor = float(self._values(0 if self._is_constant(node.input(0)) else 1).flat[0])
            alpha = factor if node.op == "Mul" else 1 / factor
        self._finish(Kind.TABLE, (self._variable(),), function=Function(name, alpha))

    # Element-wise layers

    def _operands(self) -> tuple[str, ...]:
        return tuple(self._operand(index) for index in range(len(self._merged.node.inputs)))

    def _elementwise(self) -> None:
        if not (self._is_asymmetric and self._merges_into_matmul()):
            self._finish(_ELEMENTWISE[self._merged.node.op], self._operands())

    def _merges_into_matmul(self) -> bool:
        """Under scale type 4, a constant row that is added to a product with constant weights becomes its bias."""
        merged = self._merged
        if merged.node.op != "Add" or len(merged.inputs) != 1 or len(set(merged.node.inputs)) != 2:
            return False
        product = self._layers[self._variable()]
        if product.kind is not Kind.MATMUL or product.activation is not None or self._uses[product.output] != 1:
            return False
        weights = self._layers[product.inputs[1]]
        bias = self._values(0 if self._is_constant(merged.node.input(0)) else 1)
        if (
            weights.parameters is None
            or len(weights.shape) != 2
            or not bias.shape[-1:] == (bias.size,) == weights.shape[1:]
        ):
            return False
        del self._layers[product.output], self._layers[weights.output]
        self._finish(
            Kind.DENSE,
            product.inputs[:1],
            nodes=product.nodes + merged.nodes,
            parameters=Parameters.of(weights.parameters.weights, bias.ravel()),
            is_matmul=True,
            multiply_accumulates=product.multiply_accumulates,
        )
        return True

    def _inverse_operation(self) -> None:
        """Sub is an Add of the negative, and Div a Mul by the reciprocal."""
        is_sub = self._merged.node.op == "Sub"
        if self._is_constant(self._merged.node.input(1)):
            values = self._values(1)
            with np.errstate(all="ignore"):
                inverse = self._constant_of(-values if is_sub else np.float32(1) / values)
        else:
            operand = self._operand(1)
            function = Function("Neg" if is_sub else "Reciprocal")
            inverse = self._step(Kind.TABLE, (operand,), self._layers[operand].shape, function=function)
        self._finish(Kind.ADD if is_sub else Kind.MUL, (self._operand(0), inverse))

    def _expand(self) -> None:
        shape = self._shape(self._merged.outputs[0])
        zeros = self._constant_of(np.broadcast_to(np.float32(0), shape))
        self._finish(Kind.ADD, (self._variable(), zeros))
        self._open_ends.add(self._merged.outputs[0])

    def _concat(self) -> None:
        self._finish(Kind.CONCAT, self._operands(), axes=(self._site.attr("axis", 1),))

    # Pools and norms

    def _average(self) -> None:
        source = self._variable()
        if self._merged.node.op == "GlobalAveragePool":
            self._finish(Kind.GLOBAL_POOL, (source,), pooled=math.prod(self._layers[source].shape[2:]))
        else:
            self._finish(Kind.AVERAGE_POOL, (source,), window=self._window())

    def _softmax(self) -> None:
        source = self._variable()
        self._finish(Kind.SOFTMAX, (source,), axes=(softmax_axis(self._site) % len(self._layers[source].shape),))

    def _normalize(self, first_axis: int) -> str:
        source = self._variable()
        shape = self._layers[source].shape
        axes = tuple(range(first_axis % len(shape), len(shape)))
        return self._step(Kind.NORMALIZATION, (source,), shape, axes=axes, epsilon=self._site.attr("epsilon", 1e-5))

    def _layer_norm(self) -> None:
        normalized = self._normalize(self._site.attr("axis", -1))
        shape = self._layers[normalized].shape
        if self._is_asymmetric and self._site.shape(1) == shape[-1:]:
            shift_row = self._values(2) if self._merged.node.input(2) else np.zeros(shape[-1], np.float32)
            diagonal = Parameters.of(np.diag(self._values(1)), shift_row)
            self._finish(Kind.DENSE, (normalized,), parameters=diagonal, is_matmul=True)
            return
        scaled = self._step(Kind.MUL, (normalized, self._operand(1)), shape)
        shift = self._operand(2) if self._merged.node.input(2) else self._constant_of(np.zeros(shape[-1]))
        self._end_norm(self._finish(Kind.ADD, (scaled, shift)))

    def _instance_norm(self) -> None:
        normalized = self._normalize(2)
        along_channels = (-1,) + (1,) * (len(self._layers[normalized].shape) - 2)
        scale, shift = (self._values(index).reshape(along_channels) for index in (1, 2))
        if (scale == 1).all() and not shift.any():
            self._finish(Kind.RESHAPE, (normalized,))
        else:
            self._end_norm(self._finish(Kind.AFFINE, (normalized,), parameters=Parameters.of(scale, shift)))

    def _end_norm(self, output: str) -> None:
        if self._merged.activation is None:
            self._open_ends.add(output)

    def _fused_layer_norm(self) -> None:
        source = self._variable()
        offset = self._site.at(next(node for node in self._merged.nodes if node.op == "Add"))
        epsilon = offset.scalar(1) or offset.scalar(0) or 0.0
        self._finish(Kind.NORMALIZATION, (source,), axes=(len(self._layers[source].shape) - 1,), epsilon=epsilon)

    # Layers that move data

    def _reshape(self) -> None:
        self._finish(Kind.RESHAPE, (self._variable(),))

    def _transpose(self) -> None:
        self._finish(Kind.TRANSPOSE, (self._variable(),), axes=permutation(self._site) or ())

    def _slices(self) -> None:
        for output in range(len(self._merged.outputs)):
            self._run_as_it_is(Kind.SLICE, output)

    def _top_k(self) -> None:
        self._run_as_it_is(Kind.TOP_VALUES)
        if len(self._merged.outputs) > 1:
            self._run_as_it_is(Kind.INDICES, 1)

    def _scatter(self) -> None:
        node = self._merged.node
        piece = self._cutter.piece([node], node.outputs)
        places = (0, 2) if self._is_constant(node.input(1)) else (0, 2, 1)
        names = tuple(node.input(place) for place in places)
        if len(set(names)) < len(names):
            self._run_as_it_is(Kind.OTHER)
            return
        piece = dataclasses.replace(
            piece,
            inputs=names,
            constants={name: constant for name, constant in piece.constants.items() if name not in names},
            stored={**piece.stored, **{name: self._site.type_of(name) for name in names}},
            listed_constants=frozenset(),
        )
        self._finish(Kind.SCATTER, tuple(map(self._operand, places)), piece=piece)

    def _resize(self) -> None:
        resize = sampling(self._site)
        self._run_as_it_is(Kind.MOVE if resize is not None and resize.mode == "nearest" else Kind.LINEAR_RESIZE)

    def _fused_moves(self) -> None:
        members = set(self._merged.nodes)
        nodes = [node for node in self._graph.nodes if node in members]
        self._finish(Kind.MOVE, (self._variable(),), piece=self._cutter.piece(nodes, self._merged.outputs))
