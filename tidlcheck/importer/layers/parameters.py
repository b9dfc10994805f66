"""A typed, read-only view of the layer graph after the importer's merges, with each layer's weights folded.

Code outside the importer reads the layer graph through this module alone.
"""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cached_property, partial

import numpy as np

from tidlcheck.analysis.shapes import InferredShapes, infer_shapes
from tidlcheck.checks.slicing import gather_becomes_slice
from tidlcheck.graph import Array, Graph, Node, Site
from tidlcheck.graph.views import clip_bounds
from tidlcheck.importer.collector import FindingCollector
from tidlcheck.importer.context import ImportContext
from tidlcheck.importer.layers.kinds import ActivationType, LayerKind
from tidlcheck.importer.layers.network import CHANNELS, Layer, Network
from tidlcheck.importer.layers.pipeline import compile_network
from tidlcheck.importer.prediction import Prediction
from tidlcheck.target import Profile

FLOAT_MAX = float(np.finfo(np.float32).max)
_AFFINE_OPS = frozenset({"BatchNormalization", "Add", "Sum", "Sub", "Mul", "Div", "Conv"})
_FUSED_FUNCTIONS = {
    ActivationType.GELU: "Gelu",
    ActivationType.SILU: "SiLU",
    ActivationType.SWISH: "Swish",
    ActivationType.LOGIT: "Logit",
}


class Role(Enum):
    """What the merges have made of a layer."""

    CONVOLUTION = "convolution"
    PATCH_EMBEDDING = "patch embedding"
    DENSE = "dense"
    """A Gemm, or a 1x1 Conv behind a global pool."""
    AFFINE = "affine"
    FUSED_FUNCTION = "fused function"
    FUSED_LAYER_NORM = "fused layer norm"
    FUSED_MOVES = "fused moves"
    """A chain of nodes that only move data."""
    SLICE = "slice"
    OPERATOR = "operator"
    """Still what its node says."""


@dataclass(frozen=True)
class Activation:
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


@dataclass(frozen=True, eq=False)
class MergedLayer:
    """One layer of TIDL's network."""

    role: Role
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
    function: str | None
    """Gelu, SiLU, Swish or Logit, of a fused function."""
    pad: Node | None
    """A Pad that is merged into it."""


@dataclass(frozen=True, eq=False)
class MergedInput:
    name: str
    output: str
    """The name under which layers read it, which differs if nodes have been merged into it."""
    nodes: tuple[Node, ...]
    activation: Activation | None
    """The range of a QuantizeLinear that has been merged into it."""


@dataclass(frozen=True, eq=False)
class MergedNetwork:
    """One subgraph, in TIDL's order of processing."""

    graph: Graph
    """The graph that the layers' nodes belong to. Weights behind a DequantizeLinear count as its constants."""
    inferred: InferredShapes
    nodes: tuple[Node, ...]
    inputs: tuple[MergedInput, ...]
    outputs: Mapping[str, str]
    """For each tensor that leaves the subgraph, the layer output that holds it."""
    layers: tuple[MergedLayer, ...]


def merged_networks(prediction: Prediction) -> list[MergedNetwork]:
    """The network of each subgraph of an ONNX model."""
    return [view_of(network) for network in prediction.networks]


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
    role = _role(network, layer)
    own_nodes = _own_nodes(network, layer)
    parameters = None
    if role is Role.AFFINE:
        parameters = Parameters(partial(_composed, network, layer.nodes))
    elif role in (Role.CONVOLUTION, Role.PATCH_EMBEDDING):
        parameters = Parameters(partial(_convolution, network, layer))
    elif role is Role.DENSE:
        parameters = Parameters(partial(_dense, network, layer))
    return MergedLayer(
        role=role,
        node=layer.node,
        nodes=tuple(own_nodes),
        inputs=_inputs(network, layer),
        outputs=tuple(layer.outputs),
        activation=None if role is Role.FUSED_FUNCTION else _activation(network, layer, own_nodes),
        parameters=parameters,
        function=_FUSED_FUNCTIONS.get(layer.activation) if layer.activation else None,
        pad=layer.pad,
    )


def _role(network: Network, layer: Layer) -> Role:
    if layer.activation in _FUSED_FUNCTIONS:
        return Role.FUSED_FUNCTION
    if layer.kind in (LayerKind.CONVOLUTION, LayerKind.DECONVOLUTION):
        return Role.CONVOLUTION
    if layer.kind == LayerKind.PATCH_EMBEDDING:
        return Role.PATCH_EMBEDDING
    if layer.kind == LayerKind.GEMM and network.site(layer).constant(1) is not None:
        return Role.DENSE
    if layer.kind in (LayerKind.BATCH_NORM, LayerKind.RELU, LayerKind.CLIP):
        return Role.AFFINE
    if layer.kind == LayerKind.LAYER_NORM and layer.node.op == "ReduceMean":
        return Role.FUSED_LAYER_NORM
    if layer.kind == LayerKind.RESHAPE and any(node.op == "Concat" for node in layer.nodes):
        return Role.FUSED_MOVES
    if layer.kind == LayerKind.SLICE:
        return Role.SLICE
    if layer.kind == LayerKind.GATHER and gather_becomes_slice(network.context.as_read(layer.node)):
        return Role.SLICE
    return Role.OPERATOR


def _inputs(network: Network, layer: Layer) -> dict[str, str]:
    variables = [name for name in layer.node.inputs if name and name not in network.context.graph.constants]
    return dict(zip(variables, layer.inputs, strict=False))


def _own_nodes(network: Network, layer: Layer) -> list[Node]:
    """The layer's nodes, and those that have reached it through a Concat."""
    concat = _concat_with_affine(network, layer)
    return layer.nodes if concat is None else [*layer.nodes, *concat.nodes[1:]]


def _concat_with_affine(network: Network, layer: Layer) -> Layer | None:
    """The Concat behind a convolution, if an affine has been merged through it."""
    if layer.node.op not in ("Conv", "ConvTranspose"):
        return None
    for reader in network.readers_of(layer.output):
        if reader.kind == LayerKind.CONCAT and any(node.op in _AFFINE_OPS for node in reader.nodes):
            return reader
    return None


def _activation(network: Network, layer: Layer, nodes: Sequence[Node]) -> Activation | None:
    if layer.kind == LayerKind.PATCH_EMBEDDING or (layer.activation is None and layer.kind != LayerKind.RELU):
        return None
    low, high, is_clip = -FLOAT_MAX, FLOAT_MAX, False
    for node in _not_replaced_by_quantizers(nodes):
        site = network.context.site(node)
        if node.op == "Relu":
            low = 0.0
        elif node.op in ("Clip", "QuantizeLinear"):
            least, most = clip_bounds(site) if node.op == "Clip" else quantizer_range(site)
            low = low if least is None else max(low, least)
            high = high if most is None else min(high, most)
            is_clip = True
    if not is_clip and low < 0:
        return None
    return Activation(low, high, is_clip)


def _not_replaced_by_quantizers(nodes: Sequence[Node]) -> list[Node]:
    """The range of a QuantizeLinear takes the place of a Relu or Clip right before it, even where it is wider."""
    kept: list[Node] = []
    for node in nodes:
        if node.op == "QuantizeLinear" and kept and kept[-1].op in ("Relu", "Clip"):
            merges_later = kept[-1].op == "Relu" and any(other.op == "QuantizeLinear" for other in kept)
            if not merges_later:
                kept.pop()
        kept.append(node)
    return kept


def quantizer_range(site: Site) -> tuple[float | None, float | None]:
    """The real values that a QuantizeLinear can hold. In pre-quantised mode TIDL takes the node for a Clip to them."""
    scale, zero_point = site.scalar(1), site.scalar(2) or 0
    if scale is None:
        return None, None
    dtype = site.dtype(2) if site.node.input(2) else "uint8"
    limits = np.iinfo(dtype if dtype in ("int8", "int16", "uint16") else "uint8")
    return float(np.float32((limits.min - zero_point) * scale)), float(np.float32((limits.max - zero_point) * scale))


def _floats(network: Network, tensor: str) -> Array:
    context = network.context
    constant = context.graph.constants.get(tensor) or context.inferred.values[tensor]
    return np.asarray(constant.value(), np.float32)


def _affine(network: Network, node: Node) -> tuple[Array, Array]:
    """One node's scale and shift, shaped to broadcast over its input."""
    site = network.context.site(node)
    along_channels = (-1,) + (1,) * ((site.rank() or 2) - 2)
    if node.op == "BatchNormalization":
        gamma, beta, mean, variance = (_floats(network, name).reshape(along_channels) for name in node.inputs[1:5])
        scale = gamma / np.sqrt(variance + np.float32(site.attr("epsilon", 1e-5)))
        return scale, beta - mean * scale
    if node.op == "Conv":
        scale = _floats(network, node.input(1)).reshape(along_channels)
        if node.input(2):
            return scale, _floats(network, node.input(2)).reshape(along_channels)
        return scale, np.zeros_like(scale)
    is_constant_first = site.constant(0) is not None
    constant = _floats(network, node.input(0 if is_constant_first else 1))
    ones, zeros = np.ones_like(constant), np.zeros_like(constant)
    if node.op == "Mul":
        return constant, zeros
    if node.op == "Div":
        return ones / constant, zeros
    if node.op == "Sub":
        return (-ones, constant) if is_constant_first else (ones, -constant)
    return ones, constant


def _composed(network: Network, nodes: Sequence[Node]) -> tuple[Array, Array]:
    scale, shift = np.ones(1, np.float32), np.zeros(1, np.float32)
    for node in nodes:
        if node.op in _AFFINE_OPS and node not in network.fused:
            next_scale, next_shift = _affine(network, node)
            scale, shift = scale * next_scale, shift * next_scale + next_shift
    return scale, shift


def _convolution(network: Network, layer: Layer) -> tuple[Array, Array | None]:
    node, place = layer.node, layer.nodes.index(layer.node)
    weights = _floats(network, node.input(1))
    bias = _floats(network, node.input(2)).ravel() if node.input(2) else None
    before, after = layer.nodes[:place], layer.nodes[place + 1 :]
    if any(other.op in _AFFINE_OPS for other in after):
        weights, bias = _scaled_outputs(node, weights, bias, *_composed(network, after))
    if (concat := _concat_with_affine(network, layer)) is not None:
        scale, shift = (_share_of(network, concat, layer, values) for values in _composed(network, concat.nodes))
        weights, bias = _scaled_outputs(node, weights, bias, scale, shift)
    if any(other.op in _AFFINE_OPS for other in before):
        weights, bias = _scaled_inputs(node, weights, bias, *_composed(network, before))
    return weights, bias


def _share_of(network: Network, concat: Layer, part: Layer, values: Array) -> Array:
    """Of values for each channel of a Concat, those for one of its inputs."""
    widths = [(network.shape(name) or (1, 1, 1))[CHANNELS] for name in concat.inputs]
    place = concat.inputs.index(part.output)
    if values.size != sum(widths):
        return values
    return values.ravel()[sum(widths[:place]) : sum(widths[: place + 1])]


def _scaled_outputs(node: Node, weights: Array, bias: Array | None, scale: Array, shift: Array) -> tuple[Array, Array]:
    group = node.attrs.get("group", 1)
    channels = weights.shape[0] if node.op == "Conv" else weights.shape[1] * group
    scale, shift = (np.broadcast_to(values.ravel(), channels) for values in (scale, shift))
    if node.op == "Conv":
        scaled = weights.reshape(channels, -1) * scale[:, None]
    else:
        scaled = weights.reshape(group, -1, channels // group, math.prod(weights.shape[2:]))
        scaled = scaled * scale.reshape(group, 1, -1, 1)
    return scaled.reshape(weights.shape), shift.copy() if bias is None else bias * scale + shift


def _scaled_inputs(node: Node, weights: Array, bias: Array | None, scale: Array, shift: Array) -> tuple[Array, Array]:
    group = node.attrs.get("group", 1)
    grouped = weights.reshape(group, weights.shape[0] // group, weights.shape[1], -1)
    scale, shift = (
        np.broadcast_to(v.ravel(), group * weights.shape[1]).reshape(group, 1, -1, 1) for v in (scale, shift)
    )
    # TIDL adds the products up one by one in float32, and a cumulative sum rounds as that does.
    products = (grouped * shift).reshape(weights.shape[0], -1)
    offset = np.cumsum(products, axis=1, dtype=np.float32)[:, -1]
    return (grouped * scale).reshape(weights.shape), offset if bias is None else offset + bias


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
