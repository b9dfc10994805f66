"""A typed, read-only view of the layer graph after the importer's merges, with each layer's weights folded.

Code outside the importer reads the layer graph through this module alone. The passes decide what merges; here the
weights are only multiplied out, which `lint` never needs.
"""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial

import msgspec
import numpy as np

from tidlcheck.analysis.shapes import InferredShapes, infer_shapes
from tidlcheck.graph import Array, Graph, Node
from tidlcheck.graph.views import clip_bounds
from tidlcheck.importer.collector import FindingCollector
from tidlcheck.importer.context import ImportContext
from tidlcheck.importer.layers.affine import Affine
from tidlcheck.importer.layers.kinds import CONVOLUTIONS, ActivationType, LayerKind
from tidlcheck.importer.layers.network import Layer, Network
from tidlcheck.importer.layers.passes.quantizers import last_clamp, quantizer_range
from tidlcheck.importer.layers.passes.slices import is_slice
from tidlcheck.importer.layers.pipeline import compile_network
from tidlcheck.target import Profile

FLOAT_MAX = float(np.finfo(np.float32).max)


class Activation(msgspec.Struct, frozen=True):
    """A Relu or Clip that is merged into a layer. TIDL treats the two differently even where the bounds agree."""

    low: float
    high: float
    is_clip: bool


RELU = Activation(0.0, FLOAT_MAX, is_clip=False)


class Parameters:
    """A layer's weights and bias as float32. They are read and folded when first asked for."""

    def __init__(self, load: Callable[[], tuple[Array, Array | None]]) -> None:
        self._load = load

    @classmethod
    def of(cls, weights: Array, bias: Array | None = None) -> "Parameters":
        return cls(lambda: (weights, bias))

    @cached_property
    def _values(self) -> tuple[Array, Array | None]:
        with np.errstate(all="ignore"):
            return self._load()

    @property
    def weights(self) -> Array:
        """A convolution's as in ONNX; a dense layer's as [inputs, outputs]; an affine's ready to broadcast."""
        return self._values[0]

    @property
    def bias(self) -> Array | None:
        return self._values[1]


class MergedLayer(msgspec.Struct, frozen=True, eq=False):
    """One layer of TIDL's network."""

    kind: LayerKind
    """What the merges have made of it."""
    node: Node
    """The node that the layer stands for."""
    nodes: tuple[Node, ...]
    """All the nodes that went into it, in order."""
    inputs: Mapping[str, str]
    """For each variable that its nodes read from outside, the tensor that the layer reads in its place."""
    outputs: tuple[str, ...]
    activation: Activation | None
    parameters: Parameters | None
    """Of a convolution, patch embedding, dense layer or affine."""
    function: ActivationType | None
    """The function that a chain of nodes was fused into, if the layer stands for one."""
    pad: Node | None
    """A Pad that is merged into it."""


class MergedInput(msgspec.Struct, frozen=True, eq=False):
    name: str
    output: str
    """The name under which layers read it, which differs if nodes have been merged into it."""
    nodes: tuple[Node, ...]
    activation: Activation | None
    """The range of a QuantizeLinear that has been merged into it."""


class MergedNetwork(msgspec.Struct, frozen=True, eq=False):
    """One subgraph, in TIDL's order of processing."""

    graph: Graph
    """The graph that the layers' nodes belong to. Weights behind a DequantizeLinear count as its constants."""
    inferred: InferredShapes
    nodes: tuple[Node, ...]
    inputs: tuple[MergedInput, ...]
    outputs: Mapping[str, str]
    """For each tensor that leaves the subgraph, the layer output that holds it."""
    layers: tuple[MergedLayer, ...]


def merged_as_one(graph: Graph, profile: Profile) -> MergedNetwork:
    """The network of all the nodes of an ONNX graph, whatever the rules say of them."""
    context = ImportContext.of(graph, dataclasses.replace(profile, format="onnx"), infer_shapes(graph))
    return view_of(compile_network(context, FindingCollector(context.profile), context.nodes))


def view_of(network: Network) -> MergedNetwork:
    context = network.context
    return MergedNetwork(
        graph=context.graph,
        inferred=context.inferred,
        nodes=tuple(network.nodes),
        inputs=tuple(
            MergedInput(layer.node.output, layer.output, tuple(layer.nodes), _activation(network, layer, layer.nodes))
            for layer in network.of_kind(LayerKind.INPUT)
        ),
        outputs={layer.node.output: layer.inputs[0] for layer in network.of_kind(LayerKind.OUTPUT)},
        layers=tuple(
            _view_of_layer(network, layer) for layer in network if layer.kind not in (LayerKind.INPUT, LayerKind.OUTPUT)
        ),
    )


def _view_of_layer(network: Network, layer: Layer) -> MergedLayer:
    nodes = layer.nodes + layer.nodes_through_concat
    return MergedLayer(
        kind=LayerKind.SLICE if is_slice(network, layer) else layer.kind,
        node=layer.node,
        nodes=tuple(nodes),
        inputs=dict(zip(network.variable_inputs(layer.node), layer.inputs, strict=False)),
        outputs=tuple(layer.outputs),
        activation=None if layer.fused_activation else _activation(network, layer, nodes),
        parameters=parameters_of(network, layer),
        function=layer.fused_activation,
        pad=layer.pad,
    )


def _activation(network: Network, layer: Layer, nodes: Sequence[Node]) -> Activation | None:
    """The bounds that the Relus, Clips and quantisers among the layer's nodes come to."""
    if layer.kind is LayerKind.PATCH_EMBEDDING:
        return None
    if layer.activation is None and layer.kind is not LayerKind.RELU:
        return None
    low = -FLOAT_MAX
    high = FLOAT_MAX
    is_clip = False
    for node in _not_replaced_by_quantizers(nodes):
        if node.op == "Relu":
            low = 0.0
        elif node.op in ("Clip", "QuantizeLinear"):
            site = network.context.site(node)
            least, most = clip_bounds(site) if node.op == "Clip" else quantizer_range(site)
            if least is not None:
                low = max(low, least)
            if most is not None:
                high = min(high, most)
            is_clip = True
    if not is_clip and low < 0:
        return None
    return Activation(low, high, is_clip)


def _not_replaced_by_quantizers(nodes: Sequence[Node]) -> list[Node]:
    kept: list[Node] = []
    for node in nodes:
        if node.op == "QuantizeLinear" and (clamp := last_clamp(kept)):
            kept.remove(clamp)
        kept.append(node)
    return kept


def parameters_of(network: Network, layer: Layer) -> Parameters | None:
    """The layer's weights and bias, with all that the passes have folded into them. None if it has no weights."""
    if layer.fused_activation is not None:
        return None
    if layer.kind in (LayerKind.BATCH_NORM, LayerKind.RELU, LayerKind.CLIP):
        return Parameters(partial(_scale_and_shift, network, layer))
    if layer.kind in (*CONVOLUTIONS, LayerKind.PATCH_EMBEDDING):
        return Parameters(partial(_convolution, network, layer))
    if layer.kind is LayerKind.GEMM and network.site(layer).constant(1) is not None:
        return Parameters(partial(_dense, network, layer))
    return None


def _floats(network: Network, tensor: str) -> Array:
    context = network.context
    constant = context.graph.constants.get(tensor) or context.inferred.values[tensor]
    return np.asarray(constant.value(), np.float32)


def _scale_and_shift(network: Network, layer: Layer) -> tuple[Array, Array]:
    """Shaped to broadcast over the layer's input."""
    affine = layer.affine or Affine.identity()
    if layer.node.op == "BatchNormalization":
        axes_after_channels = (network.site(layer).rank() or 2) - 2
    elif affine.scale.size > 1:
        axes_after_channels = 2
    else:
        axes_after_channels = 0
    shape = (-1,) + (1,) * axes_after_channels
    scale, shift = np.broadcast_arrays(affine.scale, affine.shift)
    return scale.reshape(shape).copy(), shift.reshape(shape).copy()


def _convolution(network: Network, layer: Layer) -> tuple[Array, Array | None]:
    node = layer.node
    weights = _floats(network, node.input(1))
    bias = _floats(network, node.input(2)).ravel() if node.input(2) else None
    for affine in layer.output_affines:
        weights, bias = _scaled_outputs(node, weights, bias, affine)
    if layer.input_affine is not None:
        weights, bias = _scaled_inputs(node, weights, bias, layer.input_affine)
    return weights, bias


def _scaled_outputs(node: Node, weights: Array, bias: Array | None, affine: Affine) -> tuple[Array, Array]:
    group = node.attrs.get("group", 1)
    channels = weights.shape[0] if node.op == "Conv" else weights.shape[1] * group
    scale = np.broadcast_to(affine.scale, channels)
    shift = np.broadcast_to(affine.shift, channels)
    if node.op == "Conv":
        scaled = weights.reshape(channels, -1) * scale[:, None]
    else:
        grouped = weights.reshape(group, -1, channels // group, math.prod(weights.shape[2:]))
        scaled = grouped * scale.reshape(group, 1, -1, 1)
    new_bias = shift.copy() if bias is None else bias * scale + shift
    return scaled.reshape(weights.shape), new_bias


def _scaled_inputs(node: Node, weights: Array, bias: Array | None, affine: Affine) -> tuple[Array, Array]:
    group = node.attrs.get("group", 1)
    filters, channels_per_group = weights.shape[:2]
    grouped = weights.reshape(group, filters // group, channels_per_group, -1)
    scale = np.broadcast_to(affine.scale, group * channels_per_group).reshape(group, 1, -1, 1)
    shift = np.broadcast_to(affine.shift, group * channels_per_group).reshape(group, 1, -1, 1)
    # TIDL adds the products up one by one in float32, and a cumulative sum rounds as that does.
    products = (grouped * shift).reshape(filters, -1)
    offset = np.cumsum(products, axis=1, dtype=np.float32)[:, -1]
    new_bias = offset if bias is None else offset + bias
    return (grouped * scale).reshape(weights.shape), new_bias


def _dense(network: Network, layer: Layer) -> tuple[Array, Array | None]:
    node = layer.node
    if node.op == "Conv":
        weights, bias = _convolution(network, layer)
        return weights.reshape(len(weights), -1).T.copy(), bias
    weights = _floats(network, node.input(1)) * np.float32(node.attrs.get("alpha", 1))
    if node.attrs.get("transB"):
        weights = weights.T.copy()
    if not node.input(2):
        return weights, None
    return weights, _floats(network, node.input(2)) * np.float32(node.attrs.get("beta", 1))
