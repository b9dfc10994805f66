"""The type of a node's first output, and of a Split's others. A shape is known in full, or not at all."""

import math
from collections.abc import Callable, Mapping

import numpy as np

from tidlcheck.analysis.inference import InvalidNode
from tidlcheck.analysis.tensorflow.values import MALFORMED, VIEWS
from tidlcheck.graph import UNKNOWN, Array, Constant, Graph, Node, Shape, Site, TensorType, format_shape
from tidlcheck.graph.bounds import require_rank
from tidlcheck.graph.tensorflow import (
    BATCH_NORMS,
    CONVOLUTIONS,
    IDENTITIES,
    POOLS,
    is_channels_first,
    plane,
    positions,
    window,
)

_MAX_SETTING_ELEMENTS, _MAX_ELEMENTS = 64, 2**40
_UNARY = (
    *IDENTITIES,
    *("Relu", "Relu6", "LeakyRelu", "Elu", "Selu", "Sigmoid", "Tanh", "Softmax", "LogSoftmax", "Softplus", "Erf"),
    *("Neg", "Abs", "Sqrt", "Rsqrt", "Square", "Reciprocal", "Exp", "Log", "Floor", "Round", "Cast", "LRN"),
)
BINARY = ("Add", "AddV2", "Sub", "Mul", "RealDiv", "FloorDiv", "Maximum", "Minimum", "Pow", "SquaredDifference")
_REDUCTIONS = ("Mean", "Sum", "Max", "Min", "Prod", "ArgMax", "ArgMin")
_RESIZES = ("ResizeBilinear", "ResizeNearestNeighbor")
_INPUT_COUNTS = {
    **dict.fromkeys((*_UNARY, *POOLS, "Squeeze", "Shape", "Size"), 1),
    **dict.fromkeys((*BINARY, *CONVOLUTIONS, *_REDUCTIONS, *_RESIZES), 2),
    **dict.fromkeys(("BiasAdd", "MatMul", "Pad", "MirrorPad", "Reshape", "ExpandDims", "Transpose", "Split"), 2),
    **dict.fromkeys(BATCH_NORMS, 5),
    "Slice": 3,
    "PadV2": 3,
    "StridedSlice": 4,
}
_ATTR_TYPES = {"epsilon": float, "alpha": float, "squeeze_dims": tuple, "N": int, "axis": int}


class _Open(Exception):
    """A shape or setting that the result hangs on is not known."""


class _Operands(Site):
    __slots__ = ("values",)
    values: Mapping[str, Constant]

    def fixed(self, index: int = 0) -> Shape:
        if (shape := self.type_of(self.node.inputs[index]).shape) is None:
            raise _Open
        return shape

    def setting(self, index: int) -> Array:
        constant = self.values.get(self.node.inputs[index])
        if constant is None or constant.file:
            raise _Open
        _require(constant.size <= _MAX_SETTING_ELEMENTS, f"its input {index} is too long for a setting")
        _require(constant.dtype in ("int32", "int64"), f"its input {index} is {constant.dtype}, not an integer")
        return constant.value()

    def integers(self, index: int) -> Shape:
        return tuple(self.setting(index).ravel().tolist())


class Inferrer:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    def outputs(
        self, node: Node, types: Mapping[str, TensorType], values: Mapping[str, Constant]
    ) -> tuple[TensorType, ...]:
        """One type per output, UNKNOWN for an operator that is not known here. Raises InvalidNode."""
        if node.op not in _RULES:
            return (UNKNOWN,) * len(node.outputs)
        site = _Operands(self._graph, node, types)
        site.values = values
        try:
            _validate(site)
            shape: Shape | None = _RULES[node.op](site)
        except _Open:
            shape = None
        except MALFORMED as error:
            shapes = ", ".join(format_shape(site.type_of(name).dims) for name in node.inputs[:5])
            raise InvalidNode(f"its inputs {shapes} and its attributes do not fit {node.op}") from error
        if shape is not None:
            require_rank(len(shape), node.output)
            is_possible = min(shape, default=0) >= 0 and math.prod(filter(None, shape)) <= _MAX_ELEMENTS
            _require(is_possible, f"its output would be {format_shape(shape)}")
        first = TensorType(_dtype(site), shape)
        return (first, *[first if node.op == "Split" else UNKNOWN] * (len(node.outputs) - 1))


def _require(condition: object, fault: str) -> None:
    if not condition:
        raise InvalidNode(fault)


def _validate(site: Site) -> None:
    """What must hold whether or not the shapes are known."""
    node = site.node
    count = _INPUT_COUNTS.get(node.op, max(len(node.inputs), 2 if node.op == "ConcatV2" else 1))
    _require(len(node.inputs) == count, f"it has {len(node.inputs)} inputs, and {node.op} takes {count}")
    for name, kind in _ATTR_TYPES.items():
        _require(isinstance(site.attr(name, kind()), kind), f"its attribute {name} is of the wrong type")
    if node.op not in (*CONVOLUTIONS, *POOLS):
        return
    lists = {"strides": site.attr("strides"), "dilations": site.attr("dilations") or (1, 1, 1, 1)}
    for name, sizes in ({**lists, "ksize": site.attr("ksize")} if node.op in POOLS else lists).items():
        _require(isinstance(sizes, tuple) and len(sizes) == 4 and min(sizes) > 0, f"its {name} are not four sizes")
    padding, pads = site.attr("padding"), site.attr("explicit_paddings", ())
    _require(
        padding in ("SAME", "VALID") or (padding == "EXPLICIT" and len(pads) == 8 and min(pads) >= 0),
        "its padding is unsound",
    )
    for shape in (site.shape(index) for index in range(len(node.inputs))):
        _require(shape is None or (len(shape) == 4 and 0 not in shape), f"an input is {format_shape(shape)}, not 4-D")


def _dtype(site: Site) -> str | None:
    op = site.node.op
    if op in ("Shape", "Size"):
        return str(site.attr("out_type", "int32"))
    if op in ("ArgMax", "ArgMin"):
        return str(site.attr("output_type", "int64"))
    if op in ("Cast", "ResizeBilinear"):
        return str(site.attr("DstT", "float32"))
    return site.dtype(1 if op in ("Split", "Fill", "Conv2DBackpropInput") else 0)


def _channels(site: _Operands) -> int:
    return site.fixed()[1 if is_channels_first(site) else -1]


def _windowed(site: _Operands) -> Shape:
    shape, channels, seen = site.fixed(), _channels(site), window(site)
    if seen is None:
        raise _Open
    if site.node.op in CONVOLUTIONS:
        depth, filters = site.fixed(1)[2:]
        fits = channels % depth == 0 if site.node.op == "Conv2D" else channels == depth
        _require(fits, f"its filter is {depth} deep, and its input has {channels} channels")
        channels = filters if site.node.op == "Conv2D" else depth * filters
    elif math.prod(site.attr("ksize")) != math.prod(seen.kernel):
        raise _Open
    sizes = positions(seen, plane(site, shape))
    return (shape[0], channels, *sizes) if is_channels_first(site) else (shape[0], *sizes, channels)


def _per_channel(site: _Operands) -> Shape:
    # In training, a batch norm's mean and variance may be empty.
    for index in range(1, 3 if site.attr("is_training", True) and site.node.op != "BiasAdd" else len(site.node.inputs)):
        fits = site.shape(index) in (None, (_channels(site),))
        _require(fits, f"its input {index} is {format_shape(site.shape(index))}, for {_channels(site)} channels")
    return site.fixed()


def _view(site: _Operands) -> Shape:
    settings = [site.setting(index) for index in range(1, len(site.node.inputs))]
    return tuple(np.shape(VIEWS[site.node.op](site.node, np.broadcast_to(False, site.fixed()), *settings)))


def _axis(axis: int, rank: int) -> int:
    return range(rank)[axis]


def _reduced(site: _Operands) -> Shape:
    shape = site.fixed()
    axes = {_axis(axis, len(shape)) for axis in site.integers(1)}
    return tuple(1 if at in axes else n for at, n in enumerate(shape) if at not in axes or site.attr("keep_dims"))


def _product(site: _Operands) -> Shape:
    rows, inner = site.fixed(0)[:: -1 if site.attr("transpose_a") else 1]
    depth, columns = site.fixed(1)[:: -1 if site.attr("transpose_b") else 1]
    _require(inner == depth, f"it multiplies rows of {inner} by columns of {depth}")
    return rows, columns


def _concatenated(site: _Operands) -> Shape:
    shapes = [site.fixed(index) for index in range(len(site.node.inputs) - 1)]
    axis = _axis(site.setting(-1).item(), len(shapes[0]))
    _require(len({shape[:axis] + shape[axis + 1 :] for shape in shapes}) == 1, "its inputs differ off its axis")
    return (*shapes[0][:axis], sum(shape[axis] for shape in shapes), *shapes[0][axis + 1 :])


def _packed(site: _Operands) -> Shape:
    (shape,) = {site.fixed(index) for index in range(len(site.node.inputs))}
    axis = _axis(site.attr("axis", 0), len(shape) + 1)
    return (*shape[:axis], len(site.node.inputs), *shape[axis:])


def _split(site: _Operands) -> Shape:
    shape = site.fixed(1)
    axis = _axis(site.setting(0).item(), len(shape))
    return (*shape[:axis], shape[axis] // int(site.attr("num_split")), *shape[axis + 1 :])


def _padded(site: _Operands) -> Shape:
    pairs = site.setting(1).tolist()
    _require(all(min(pair) >= 0 for pair in pairs), "it pads by a negative amount")
    return tuple(n + before + after for n, (before, after) in zip(site.fixed(), pairs, strict=True))


def _resized(site: _Operands) -> Shape:
    (batch, rows, columns, channels), (height, width) = site.fixed(), site.integers(1)
    _require(min(rows, columns, height, width) > 0, "it resizes from or to nothing")
    return batch, height, width, channels


_RULES: dict[str, Callable[[_Operands], Shape]] = {
    **dict.fromkeys((*_UNARY, "IdentityN"), _Operands.fixed),
    **dict.fromkeys(BINARY, lambda site: np.broadcast_shapes(site.fixed(0), site.fixed(1))),
    **dict.fromkeys((*CONVOLUTIONS, *POOLS), _windowed),
    **dict.fromkeys(("BiasAdd", *BATCH_NORMS), _per_channel),
    **dict.fromkeys(VIEWS, _view),
    **dict.fromkeys(_REDUCTIONS, _reduced),
    **dict.fromkeys(("Pad", "PadV2", "MirrorPad"), _padded),
    **dict.fromkeys(_RESIZES, _resized),
    **dict.fromkeys(("Fill", "Conv2DBackpropInput"), lambda site: site.integers(0)),
    "MatMul": _product,
    "ConcatV2": _concatenated,
    "Pack": _packed,
    "Split": _split,
    "Shape": lambda site: (len(site.fixed()),),
    "Size": lambda site: (),
}
KNOWN_OPERATORS = frozenset(_RULES)
"""All of them compute numbers from their inputs, and do nothing else."""
