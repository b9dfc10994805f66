"""The layers that the device runs. One node can be several of them, and one of them can be several nodes."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum
from functools import cached_property

from tidlcheck.graph import Array, Graph, Node, Shape
from tidlcheck.graph.views import Window
from tidlcheck.importer.layers.parameters import Activation, Parameters


class Kind(Enum):
    """What a layer of the device computes."""

    INPUT = "input"
    """Converts an input of the subgraph from float."""
    CONSTANT = "constant"
    CONVOLUTION = "convolution"
    DECONVOLUTION = "deconvolution"
    DENSE = "dense"
    """A matrix product that holds its own weights and bias."""
    MATMUL = "matmul"
    """A matrix product of two layers' outputs."""
    AFFINE = "affine"
    """A scale and a shift for each channel. It also serves a lone Relu, Clip, PRelu or LeakyRelu."""
    TABLE = "table"
    """A non-linear function of one tensor."""
    ADD = "add"
    MUL = "mul"
    MAX = "max"
    MIN = "min"
    CONCAT = "concat"
    AVERAGE_POOL = "average pool"
    GLOBAL_POOL = "global average pool"
    MAX_POOL = "max pool"
    SOFTMAX = "softmax"
    NORMALIZATION = "normalization"
    LINEAR_RESIZE = "linear resize"
    RESHAPE = "reshape"
    TRANSPOSE = "transpose"
    SLICE = "slice"
    MOVE = "move"
    """Any other layer that only moves or picks values."""
    TOP_VALUES = "top values"
    ARG_EXTREME = "arg extreme"
    INDICES = "indices"
    """Whole numbers of 32 bits: an integer input, or the indices of a TopK."""
    SCATTER = "scatter"
    """Its inputs are the data, the updates and, unless they are constant, the indices."""
    OTHER = "other"
    """A layer whose fixed-point kernel is not modelled. It computes in float, and rounds to its input's format."""


ELEMENTWISE = frozenset({Kind.ADD, Kind.MUL, Kind.MAX, Kind.MIN})
WEIGHTED = frozenset({Kind.CONVOLUTION, Kind.DECONVOLUTION, Kind.DENSE, Kind.AFFINE})
KEEP_THE_FORMAT = frozenset(
    {
        Kind.MAX_POOL,
        Kind.LINEAR_RESIZE,
        Kind.RESHAPE,
        Kind.TRANSPOSE,
        Kind.SLICE,
        Kind.MOVE,
        Kind.TOP_VALUES,
        Kind.OTHER,
    }
)


@dataclass(frozen=True)
class Function:
    """What a table computes: an ONNX operator's name, or Gelu, SiLU, Swish, Logit or Reciprocal."""

    name: str
    alpha: float = 0.0
    """Its attribute of that name; the exponent of Pow; the factor inside Swish."""
    beta: float = 0.0


@dataclass(frozen=True)
class Quantizer:
    """The QuantizeLinear that is merged into a layer in pre-quantised mode."""

    node: Node
    low: float
    high: float
    zero_point: int


@dataclass(frozen=True, eq=False)
class Layer:
    """One layer, with one output. The fields after `nodes` apply to some kinds only."""

    kind: Kind
    output: str
    """The model's name for the tensor, unless `is_inner`."""
    inputs: tuple[str, ...]
    shape: Shape
    nodes: tuple[Node, ...]
    """The model's nodes that it stands for, or is a step of. Empty for an input."""
    is_inner: bool = False
    """Whether it is a step inside a node, whose output the model does not have."""
    activation: Activation | None = None
    quantizer: Quantizer | None = None
    parameters: Parameters | None = None
    """Of the weighted kinds; and a constant's values, as its weights."""
    is_matmul: bool = False
    """Of a dense layer: whether it is a MatMul that has taken in its bias, as only scale type 4 lets it."""
    slope: Array | None = None
    """Of an affine that is a PRelu or LeakyRelu."""
    function: Function | None = None
    window: Window | None = None
    group: int = 1
    pooled: int = 1
    """How many values a global pool averages."""
    axes: Shape = ()
    """Of a Concat, Softmax or normalisation; the permutation of a Transpose."""
    epsilon: float = 0.0
    piece: Graph | None = None
    """For the kinds that ONNX Runtime runs as they are: a graph from `inputs`, in order, to the output."""
    dtype: str = "float32"
    """Of an input, as it is fed."""
    multiply_accumulates: int = 0

    @property
    def is_depthwise(self) -> bool:
        if self.kind is not Kind.CONVOLUTION or self.parameters is None:
            return False
        return self.group == self.shape[1] and self.parameters.weights.shape[1] == 1


@dataclass(frozen=True, eq=False)
class Subgraph:
    """One network on the accelerator, with its layers in an order in which they can run."""

    layers: tuple[Layer, ...]
    inputs: tuple[str, ...]
    outputs: Mapping[str, str]
    """For each tensor of the model that leaves the subgraph, the layer output that holds it."""

    @cached_property
    def producers(self) -> Mapping[str, Layer]:
        return {layer.output: layer for layer in self.layers}

    @cached_property
    def consumers(self) -> Mapping[Layer, list[Layer]]:
        consumers: dict[Layer, list[Layer]] = {layer: [] for layer in self.layers}
        for layer in self.layers:
            for name in dict.fromkeys(layer.inputs):
                consumers[self.producers[name]].append(layer)
        return consumers

    @cached_property
    def last_layers(self) -> frozenset[Layer]:
        """The layers whose outputs leave the subgraph."""
        return frozenset(self.producers[name] for name in self.outputs.values())

    def sources(self, layer: Layer) -> list[Layer]:
        return [self.producers[name] for name in layer.inputs]
