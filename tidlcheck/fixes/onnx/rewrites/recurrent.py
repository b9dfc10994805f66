"""RNN, GRU and LSTM, unrolled over time."""

from collections.abc import Sequence
from typing import cast

import numpy as np

from tidlcheck.edit.builder import Builder
from tidlcheck.fixes.onnx.layout import Layout, fixed_shape, require_float
from tidlcheck.fixes.onnx.losses import loss_of_recurrence
from tidlcheck.fixes.onnx.rewrites import rewrite
from tidlcheck.fixes.rewrite import Build, Match, known, require
from tidlcheck.graph import Array, Graph, Site, Types

_ACTIVATIONS = {"RNN": ("Tanh",), "GRU": ("Sigmoid", "Tanh"), "LSTM": ("Sigmoid", "Tanh", "Tanh")}
_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
_NODES_PER_STEP = {"RNN": 3, "GRU": 12, "LSTM": 11}
_MOST_SUBGRAPHS = 4
"""How many subgraphs the unrolled layers may fill. TIDL cuts such a chain at arbitrary places, each at a cost."""
_PLAIN = {op.lower(): op for op in ("Sigmoid", "Tanh", "Relu", "Softsign", "Softplus", "HardSigmoid")}
_WEIGHTS, _RECURRENCE, _BIAS, _LENGTHS, _HIDDEN, _CELL, _PEEPHOLES = range(1, 8)


class _Unrolled:
    """Runs all directions as one chain: their states lie side by side, and the weights are block-diagonal.

    Time is the channel axis, because TIDL fails on a Split of rows whose parts are split again by columns.
    """

    def __init__(self, match: Match, b: Builder, activations: Sequence[str]) -> None:
        self._match, self._b, self._layout = match, b, Layout(match, b)
        self._activations = activations
        self._directions, _, self._hidden = known(match.shape(_RECURRENCE))
        self._width = self._directions * self._hidden
        self._gates = _GATES[match.node.op]
        self._is_batch_first = bool(match.attr("layout"))
        self._is_backward = {"reverse": [True], "bidirectional": [False, True]}.get(match.attr("direction"), [False])
        self._recurrence = self._matrix(_RECURRENCE)
        self._shared: dict[str, str] = {}
        self._cell = self._initial(_CELL)

    def run(self) -> list[str]:
        """The node's outputs."""
        b, layout, op = self._b, self._layout, self._match.node.op
        x = self._swapped(self._match.node.inputs[0], self._is_batch_first)
        steps, batch, _ = b.shape(x)
        x = layout.join([self._in_time_order(x, is_backward) for is_backward in self._is_backward], 2)
        outer, inner = self._rows(_BIAS, 2 * self._gates).reshape(2, -1)
        if op == "GRU" and self._match.attr("linear_before_reset"):
            inner = np.where(np.arange(inner.size) < 2 * self._width, inner, 0)
        projected = b.op("MatMul", x, self._matrix(_WEIGHTS))
        # Straight before a Split, a MatMul fails the importer's model check.
        projected = b.op("Add", projected, outer + inner) if (outer + inner).any() else b.barrier(projected)
        state, states = self._initial(_HIDDEN), []
        for given in layout.split(projected, 0, [1] * steps):
            state = {"RNN": self._rnn, "GRU": self._gru, "LSTM": self._lstm}[op](given, state)
            states.append(state)
        parts = layout.split(layout.join(states, 0), 2, [self._hidden] * self._directions)
        ordered = layout.join(list(map(self._in_time_order, parts, self._is_backward)), 2)
        folded = (steps, batch, self._directions, self._hidden)
        sequence = layout.permute(ordered, folded, (1, 0, 2, 3) if self._is_batch_first else (0, 2, 1, 3))
        order = (0, 1, 2) if self._is_batch_first else (1, 0, 2)
        return [sequence, *(layout.permute(last, folded[1:], order) for last in (state, self._cell) if last)]

    def _rnn(self, given: str, state: str) -> str:
        return self._activate(0, self._plus(given, self._recur(state, 0, 1)))

    def _lstm(self, given: str, state: str) -> str:
        b, width, cell = self._b, self._width, self._cell
        gates, update = b.split(self._plus(given, self._recur(state, 0, 4)), 2, [3 * width, width])
        if self._match.node.input(_PEEPHOLES):
            peep_in, peep_out, peep_forget = self._rows(_PEEPHOLES, 3)
            enter, leave, keep = b.split(gates, 2, [width] * 3)
            enter, keep = (
                self._activate(0, self._plus(gate, cell and b.op("Mul", cell, peep)))
                for gate, peep in ((enter, peep_in), (keep, peep_forget))
            )
        else:
            enter, leave, keep = b.split(self._activate(0, gates), 2, [width] * 3)
        if self._match.attr("input_forget"):
            keep = b.op("Sub", 1.0, enter)
        self._cell = self._plus(b.op("Mul", enter, self._activate(1, update)), cell and b.op("Mul", keep, cell))
        if self._match.node.input(_PEEPHOLES):
            leave = self._activate(0, b.op("Add", leave, b.op("Mul", self._cell, peep_out)))
        return b.op("Mul", leave, b.op(self._activations[2], self._cell))

    def _gru(self, given: str, state: str) -> str:
        b, width = self._b, self._width
        gates, candidate = b.split(given, 2, [2 * width, width])
        keep, reset = b.split(self._activate(0, self._plus(gates, self._recur(state, 0, 2))), 2, [width] * 2)
        if self._match.attr("linear_before_reset"):
            bias = self._rows(_BIAS, 6)[-1]
            memory = self._recur(state, 2, 3)
            memory = self._plus(memory, self._stored("bias", bias)) if bias.any() else memory
            memory = memory and b.op("Mul", reset, memory)
        else:
            memory = self._recur(state and b.op("Mul", reset, state), 2, 3)
        candidate = self._activate(1, self._plus(candidate, memory))
        change = self._plus(b.op("Neg", candidate), state)
        return b.op("Add", candidate, b.op("Mul", keep, change))

    def _plus(self, left: str, right: str) -> str:
        """Here and below, the empty name stands for zeros."""
        return self._b.op("Add", left, right) if left and right else left or right

    def _recur(self, state: str, first: int, last: int) -> str:
        """The state's contribution to a range of gates."""
        matrix = self._recurrence[:, first * self._width : last * self._width]
        return state and self._b.op("MatMul", state, self._stored(f"gates from {first}", matrix))

    def _stored(self, key: str, values: Array) -> str:
        if key not in self._shared:
            self._shared[key] = self._b.constant(values)
        return self._shared[key]

    def _activate(self, index: int, x: str) -> str:
        limit = self._match.attr("clip")
        return self._b.op(self._activations[index], x if limit is None else self._b.clip(x, -limit, limit))

    def _matrix(self, index: int) -> Array:
        """Weights with a row for each direction and input, and a column for each gate, direction and unit."""
        weights = known(self._match.value(index)).reshape(self._directions, self._gates, self._hidden, -1)
        blocks = np.einsum("dghi,de->digeh", weights, np.eye(self._directions))
        return np.asarray(blocks.reshape(-1, self._gates * self._width))

    def _rows(self, index: int, count: int) -> Array:
        """An optional input as one row for each gate."""
        values = self._match.value(index)
        if values is None:
            return np.zeros((count, self._width))
        return values.reshape(self._directions, count, self._hidden).swapaxes(0, 1).reshape(count, self._width)

    def _initial(self, index: int) -> str:
        name, stored = self._match.node.input(index), self._match.value(index)
        if not name or (stored is not None and not stored.any()):
            return ""
        state = self._swapped(name, not self._is_batch_first)
        return self._layout.view(state, (1, self._b.shape(state)[0], self._width))

    def _swapped(self, x: str, swap: bool) -> str:
        return self._layout.permute(x, self._b.shape(x), (1, 0, 2)) if swap else x

    def _in_time_order(self, x: str, is_backward: bool) -> str:
        return self._layout.take(x, 0, range(self._b.shape(x)[0])[::-1]) if is_backward else x


def _unrolled_nodes(graph: Graph, types: Types) -> int:
    """About how many nodes all the graph's recurrent layers would take. Counted once for a graph."""
    if _unrolled_nodes not in graph.analyses:
        total = 0
        for node in graph.nodes:
            if node.op in _GATES and (shape := Site(graph, node, types).shape()):
                total += shape[node.attrs.get("layout", 0)] * _NODES_PER_STEP[node.op]
        graph.analyses[_unrolled_nodes] = total
    return cast("int", graph.analyses[_unrolled_nodes])


@rewrite(
    "unroll-recurrence",
    cures=["unsupported-operator", "unknown-shape"],
    ops=_GATES,
    priority=10,
    loss=loss_of_recurrence,
)
def unroll_recurrence(match: Match) -> Build:
    """Unroll a short RNN, GRU or LSTM into matrix products and gates."""
    require_float(match)
    node = match.node
    steps = fixed_shape(match, node.inputs[0])[match.attr("layout", 0)]
    for index in (_WEIGHTS, _RECURRENCE, _BIAS, _LENGTHS, _PEEPHOLES):
        require(not node.input(index) or match.constant(index), "its weights or lengths are computed")
    for name in filter(None, (node.input(_HIDDEN), node.input(_CELL))):
        fixed_shape(match, name)
    require(set(match.ints(_LENGTHS) or ()) <= {steps}, "its sequences have different lengths")
    most = match.profile.options.max_num_subgraph_nodes or match.profile.release.partition.max_nodes
    needed = steps * _NODES_PER_STEP[node.op]
    require(needed <= most, f"its {steps} steps would take about {needed} nodes, and a subgraph holds {most}")
    total = _unrolled_nodes(match.graph, match.types)
    fits = total <= _MOST_SUBGRAPHS * most
    require(fits, f"the model's recurrent layers would take about {total} nodes, and a subgraph holds {most}")
    count = len(_ACTIVATIONS[node.op])
    named = [name.lower() for name in match.attr("activations") or _ACTIVATIONS[node.op]]
    has_settings = match.attr("activation_alpha") or match.attr("activation_beta")
    require(set(named) <= set(_PLAIN) and not has_settings, "its activations have parameters")
    require(named[:count] == named[-count:], "its two directions have different activations")
    activations = [_PLAIN[name] for name in named[:count]]
    return lambda b: b.replace(*_Unrolled(match, b, activations).run())
