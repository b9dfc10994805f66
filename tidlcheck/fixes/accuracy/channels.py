"""Which channels of an ONNX graph can be multiplied by a positive factor without changing its outputs.

A Conv can put any factor on an output channel if every Conv that reads the channel divides it out again. Between them
the factor has to pass each node unchanged, as it does a Relu or a pool. An Add ties the factors of its operands
together, and a node that is not understood pins them to 1.
"""

import dataclasses
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import msgspec
import numpy as np

from tidlcheck.edit.apply import pruned
from tidlcheck.edit.base import EditContext
from tidlcheck.graph import Array, Constant, Graph, Node, Shape, Site, Types
from tidlcheck.graph.views import padding, permutation, reduced_axes

PINNED = 0
"""The variable whose factor is always 1."""
_PER_CHANNEL = frozenset(
    {"Relu", "LeakyRelu", "PRelu", "MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool", "Identity"}
)
_JOINS = frozenset({"Add", "Sub", "Sum", "Max", "Min"})
_RESHAPES = frozenset({"Reshape", "Flatten", "Squeeze", "Unsqueeze"})


@dataclass(frozen=True, eq=False)
class Channels:
    """The free factors of a graph. Each is a variable, known by its index."""

    graph: Graph
    types: Types
    count: int
    variables: Mapping[str, Array]
    """For each tensor that has any, its variables, in an array that broadcasts to it."""

    def of(self, tensor: str, shape: Shape) -> Array:
        """The variable of each channel. A tensor whose factors vary along another axis too counts as pinned."""
        variables = self.variables.get(tensor)
        channels = shape[1] if len(shape) > 1 else 1
        if variables is None or not _varies_by_channel(variables):
            return np.full(channels, PINNED)
        return np.broadcast_to(variables.ravel(), channels)

    def rescaled(self, factors: Array) -> Graph:
        """The graph with these factors, one for each variable. It computes the same outputs."""
        names = EditContext(self.graph, self.types)
        constants = dict(self.graph.constants)
        nodes = []
        for node in self.graph.nodes:
            inputs = list(node.inputs)
            for index, multiplier in self._multipliers(node, factors).items():
                name = node.input(index)
                if not name or (multiplier == 1).all():
                    continue
                values = self.graph.constants[name].value()
                scaled = (values * multiplier).astype(values.dtype)
                is_shared = self.graph.sole_reader(name) is None or node.inputs.count(name) > 1
                if is_shared or scaled.shape != values.shape or name in self.graph.producers:
                    inputs[index] = names.fresh_name(f"{name}/scaled")
                constants[inputs[index]] = Constant.of(scaled)
            nodes.append(msgspec.structs.replace(node, inputs=tuple(inputs)))
        return pruned(dataclasses.replace(self.graph, nodes=tuple(nodes), constants=constants))

    def _multipliers(self, node: Node, factors: Array) -> dict[int, Array]:
        """What each constant input of the node is to be multiplied by."""
        site = Site(self.graph, node, self.types)
        if not any(name in self.variables for name in node.inputs + node.outputs):
            return {}
        shape = site.out_shape() or ()
        outputs = factors[self.of(node.output, shape)]
        along_channels = (1, -1) + (1,) * (len(shape) - 2)
        if node.op in _JOINS:
            constant_places = (index for index in range(len(node.inputs)) if site.constant(index) is not None)
            return dict.fromkeys(constant_places, outputs.reshape(along_channels))
        if not _absorbs_factors(site):
            return {}
        place = _variable_place(site)
        inputs = factors[self.of(node.input(place), site.shape(place) or ())]
        if node.op == "Mul":
            return {1 - place: (outputs / inputs).reshape(along_channels)}
        if node.op == "BatchNormalization":
            return {1: outputs / inputs, 2: outputs, 3: inputs}
        if node.op == "Gemm":
            ratios = outputs / inputs[:, None]
            return {1: ratios.T if site.attr("transB") else ratios, 2: outputs}
        group, spatial = site.attr("group", 1), (1,) * (len(shape) - 2)
        if node.op == "Conv":
            ratios = outputs.reshape(group, -1, 1) / inputs.reshape(group, 1, -1)
            return {1: ratios.reshape(len(outputs), -1, *spatial), 2: outputs}
        ratios = outputs.reshape(group, 1, -1) / inputs.reshape(group, -1, 1)
        return {1: ratios.reshape(len(inputs), -1, *spatial), 2: outputs}


def find_channels(graph: Graph, types: Types, pinned: Collection[str] = ()) -> Channels:
    """The graph's inputs and outputs keep their values, and so do the tensors in `pinned`."""
    finder = _Finder()
    for node in graph.nodes:
        finder.visit(Site(graph, node, types))
    for name in (*graph.outputs, *pinned):
        finder.pin(name)
    count, variables = finder.numbered()
    return Channels(graph, types, count, variables)


def _varies_by_channel(variables: Array) -> bool:
    return variables.ndim > 1 and variables.size == variables.shape[1]


def _variable_place(site: Site) -> int:
    return 1 if site.node.op == "Mul" and site.constant(0) is not None else 0


def _is_per_channel(constant: Constant, shape: Shape) -> bool:
    """Whether it broadcasts over a feature map with at most one value for each channel."""
    if len(shape) != 4 or len(constant.shape) > 4:
        return False
    return constant.size == 1 or (*(1,) * 4, *constant.shape)[-4:] == (1, shape[1], 1, 1)


def _absorbs_factors(site: Site) -> bool:
    """Whether the node's constants can take up any factors on the channels of its input and of its output."""
    node, place = site.node, _variable_place(site)
    shape, result = site.shape(place), site.out_shape()
    if node.domain or not shape or not result or len(shape) < 2 or site.dtype(place) != "float32":
        return False
    others = [site.constant(index) for index, name in enumerate(node.inputs) if name and index != place]
    if not others or None in others or site.constant(place) is not None or len(node.outputs) > 1:
        return False
    if node.op == "Mul":
        factor = site.constant(1 - place)
        return factor is not None and factor.size > 1 and _is_per_channel(factor, shape)
    if node.op == "Gemm":
        return not site.attr("transA")
    if node.op == "BatchNormalization":
        return bool(site.attr("spatial", 1))
    return node.op in ("Conv", "ConvTranspose")


def _compressed(variables: Array) -> Array:
    """With length 1 along each axis on which nothing varies."""
    for axis in range(variables.ndim):
        first = variables.take([0], axis)
        if (variables == first).all():
            variables = first
    return variables


class _Finder:
    """Walks the nodes in order, and keeps the sets of variables that must be equal."""

    def __init__(self) -> None:
        self._parents = [PINNED]
        self._variables: dict[str, Array] = {}

    def visit(self, site: Site) -> None:
        node = site.node
        results = None
        shapes = [site.type_of(name).shape for name in node.outputs]
        if not node.domain and all(shape and all(shape) for shape in shapes):
            results = self._results(site)
        if results is None:
            for name in node.reads:
                self.pin(name)
            return
        self._variables.update(zip(node.outputs, results, strict=True))

    def pin(self, tensor: str) -> None:
        if tensor in self._variables:
            self._tie(self._variables[tensor], np.array(PINNED))

    def numbered(self) -> tuple[int, dict[str, Array]]:
        roots = [self._root(variable) for variable in range(len(self._parents))]
        distinct, numbers = np.unique(roots, return_inverse=True)
        renumbered = {name: numbers[variables] for name, variables in self._variables.items()}
        return len(distinct), {name: variables for name, variables in renumbered.items() if variables.any()}

    def _root(self, variable: int) -> int:
        while self._parents[variable] != variable:
            self._parents[variable] = self._parents[self._parents[variable]]
            variable = self._parents[variable]
        return variable

    def _tie(self, first: Array, second: Array) -> None:
        for pair in np.broadcast(first, second):
            low, high = sorted(self._root(int(variable)) for variable in pair)
            self._parents[high] = low

    def _operand(self, site: Site, index: int = 0) -> Array:
        return self._variables.get(site.node.input(index), np.full((1,) * (site.rank(index) or 0), PINNED))

    def _by_channel(self, site: Site, index: int = 0) -> Array:
        """For a node that mixes the values within a channel, whose factors must therefore be equal."""
        variables = self._operand(site, index)
        if _varies_by_channel(variables):
            return variables
        self.pin(site.node.input(index))
        return np.full((1,) * variables.ndim, PINNED)

    def _is_pinned(self, variables: Array) -> bool:
        return all(self._root(int(variable)) == PINNED for variable in variables.flat)

    def _results(self, site: Site) -> list[Array] | None:
        """The variables of the node's outputs, or None if factors cannot pass it."""
        node, shape = site.node, site.out_shape() or ()
        if _absorbs_factors(site):
            self._by_channel(site, _variable_place(site))
            fresh = np.arange(len(self._parents), len(self._parents) + shape[1])
            self._parents.extend(fresh.tolist())
            return [fresh.reshape((1, -1) + (1,) * (len(shape) - 2))]
        if not any(name in self._variables for name in node.reads):
            return None
        if node.op in _JOINS:
            return self._joined(site)
        if node.op in ("Mul", "Div"):
            return self._product(site)
        if node.op == "Concat":
            return self._concatenated(site)
        if site.shape() is None or any(site.constant(at) is None for at, name in enumerate(node.inputs) if at and name):
            return None
        if len(node.outputs) == 1 and _keeps_channels_apart(site):
            return [self._by_channel(site)]
        moved = _moved(site, np.broadcast_to(self._operand(site), site.shape() or ()))
        return None if moved is None else [_compressed(part) for part in moved]

    def _joined(self, site: Site) -> list[Array] | None:
        shape = site.out_shape() or ()
        operands = []
        for index in range(len(site.node.inputs)):
            constant = site.constant(index)
            if constant is None and site.rank(index) == len(shape):
                operands.append(self._by_channel(site, index))
            elif constant is None or not _is_per_channel(constant, shape):
                return None
        for operand in operands[1:]:
            self._tie(operands[0], operand)
        return [max(operands, key=np.size)]

    def _product(self, site: Site) -> list[Array] | None:
        """One operand carries the factors through. The other, such as a gate, is pinned."""
        carrier = 0
        if site.node.op == "Mul" and self._is_pinned(self._operand(site, 0)):
            carrier = 1
        if site.rank(carrier) != len(site.out_shape() or ()):
            return None
        self.pin(site.node.input(1 - carrier))
        return [self._by_channel(site, carrier)]

    def _concatenated(self, site: Site) -> list[Array] | None:
        places = range(len(site.node.inputs))
        if any(site.shape(index) is None for index in places):
            return None
        parts = [np.broadcast_to(self._operand(site, index), site.shape(index) or ()) for index in places]
        return [_compressed(np.concatenate(parts, site.attr("axis", 1)))]


def _keeps_channels_apart(site: Site) -> bool:
    """Whether f(a x) = a f(x) for a positive factor a on each channel."""
    op, shape, result = site.node.op, site.shape() or (), site.out_shape() or ()
    if len(shape) < 2 or len(shape) != len(result) or shape[:2] != result[:2]:
        return False
    if op == "Pad":
        pads = padding(site)
        return pads is not None and not pads.value and not any(pads.begin[:2] + pads.end[:2])
    if op in ("Resize", "Upsample"):
        return site.attr("coordinate_transformation_mode") != "tf_crop_and_resize" and _has_unit_channel_scale(site)
    if op in ("ReduceMean", "ReduceSum", "ReduceMax"):
        return min(reduced_axes(site) or (0,)) > 1
    return op in _PER_CHANNEL


def _has_unit_channel_scale(site: Site) -> bool:
    """A scale of 1.1 can leave the number of channels as it is, and still blend them."""
    scales = site.value(2 if len(site.node.inputs) > 2 else 1)
    if scales is None or not scales.size:
        return tuple(site.attr("scales", (1, 1))[:2]) == (1, 1)
    return site.attr("axes") is None and bool((scales[:2] == 1).all())


def _moved(site: Site, variables: Array) -> list[Array] | None:
    """For a node that only moves values: the variables, moved likewise."""
    op = site.node.op
    if op in _RESHAPES:
        return [variables.reshape(site.out_shape() or ())]
    if op == "Transpose":
        return [variables.transpose(permutation(site))]
    if op == "Split":
        axis = site.attr("axis", 0)
        sizes = [(site.out_shape(index) or ())[axis] for index in range(len(site.node.outputs))]
        return np.split(variables, np.cumsum(sizes)[:-1], axis)
    if op == "Gather" and (indices := site.value(1)) is not None:
        return [variables.take(indices, site.attr("axis", 0))]
    if op == "Slice":
        starts, ends = site.ints(1, "starts") or (), site.ints(2, "ends") or ()
        axes, steps = site.ints(3, "axes") or range(len(starts)), site.ints(4) or (1,) * len(starts)
        cuts = [slice(None)] * variables.ndim
        for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
            cuts[axis] = slice(start, end, step)
        result = variables[tuple(cuts)]
        return [result] if result.shape == site.out_shape() else None
    return None
