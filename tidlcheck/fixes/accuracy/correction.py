"""Changing the float function so that the fixed-point one comes nearer to the original: an unsafe step.

Layer by layer on a run in fixed point, each bias takes away the offset of its channel. A bias has only 8 bits, so
what it leaves is taken away by rounding a few weights the other way. No step size changes, and so no scale does.
"""

import dataclasses
from collections.abc import Sequence

import msgspec
import numpy as np

from tidlcheck.edit.apply import pruned
from tidlcheck.edit.base import EditContext
from tidlcheck.fixes.accuracy.trials import stored_biases, tap_means
from tidlcheck.fixes.accuracy.weights import channel_biases, grouped, ungrouped
from tidlcheck.frames.frame import Frame
from tidlcheck.graph import Array, Constant, Graph, Node
from tidlcheck.importer.layers.parameters import Parameters
from tidlcheck.quantization.execution import FixedSubgraph, walk
from tidlcheck.quantization.fixed import FixedLayer
from tidlcheck.quantization.floating import run_float
from tidlcheck.quantization.kernels import kernel_of
from tidlcheck.quantization.layers import Kind, Layer, Subgraph
from tidlcheck.quantization.network import FixedNetwork, run_in_float
from tidlcheck.quantization.scheme import Scheme
from tidlcheck.quantization.simulator import Simulator

_FRAMES = 12
_MOST_FLIPS = 4
_NEAR_HALF = 0.3
"""Only a weight that lies at least this far from its integer may be rounded to the other one."""


def corrected(simulator: Simulator, network: FixedNetwork, frames: Sequence[Frame]) -> tuple[Graph, int]:
    """The graph with new parameters, and the number of layers that got them."""
    inputs = [network.program.subgraph_inputs(frame, run_in_float) for frame in frames[:_FRAMES]]
    changes: dict[str, tuple[Array, Array]] = {}
    for subgraph, part in network.subgraphs.items():
        changes.update(_corrections(simulator.graph, subgraph, part, [one[subgraph] for one in inputs], network.scheme))
    graph = simulator.graph
    names, constants = EditContext(graph, {}), dict(graph.constants)
    nodes: list[Node] = []
    for node in graph.nodes:
        if node.output not in changes:
            nodes.append(node)
            continue
        new_names = [names.fresh_name(f"{name}/corrected") for name in node.inputs[1:]]
        weights, bias = changes[node.output]
        if node.op == "Gemm" and not node.attrs.get("transB"):
            weights = weights.T
        for name, old, values in zip(new_names, node.inputs[1:], (weights, bias), strict=True):
            constants[name] = Constant.of(values.reshape(graph.constants[old].shape).astype(np.float32))
        nodes.append(msgspec.structs.replace(node, inputs=(node.inputs[0], *new_names)))
    return pruned(dataclasses.replace(graph, nodes=tuple(nodes), constants=constants)), len(changes)


def _is_correctable(graph: Graph, layer: Layer) -> bool:
    """Whether it is a Conv or a Gemm whose parameters are those of its node."""
    if layer.kind not in (Kind.CONVOLUTION, Kind.DENSE):
        return False
    first = layer.nodes[0]
    if first.op not in ("Conv", "Gemm") or not first.input(2):
        return False
    if first.op == "Gemm":
        is_plain = first.attrs.get("alpha", 1) == first.attrs.get("beta", 1) == 1 and not first.attrs.get("transA")
        if not is_plain or len(layer.shape) != 2 or graph.constants[first.input(2)].shape != layer.shape[1:]:
            return False
    return all(node.op in ("Relu", "Clip") for node in layer.nodes[1:])


def _corrections(
    graph: Graph, subgraph: Subgraph, part: FixedSubgraph, frames: Sequence[Frame], scheme: Scheme
) -> dict[str, tuple[Array, Array]]:
    float_inputs: dict[Layer, Array] = {}
    for frame in frames:
        for layer, operands, _ in walk(subgraph, frame, run_float):
            if _is_correctable(graph, layer):
                float_inputs[layer] = float_inputs.get(layer, 0) + tap_means(layer, operands[0]) / len(frames)
    changes = {}
    held: dict[Layer, list[Array]] = {}
    for layer in subgraph.layers:
        fixed, sources = part.layers[layer], subgraph.sources(layer)
        if layer.kind in (Kind.INPUT, Kind.INDICES) and not sources:
            rows = [[frame[layer.output]] for frame in frames]
        else:
            rows = [[held[source][at] for source in sources] for at in range(len(frames))]
        with np.errstate(all="ignore"):
            if _is_correctable(graph, layer) and fixed.gain is None:
                means = tap_means(layer, np.mean([row[0] for row in rows], axis=0))
                fixed, changes[layer.nodes[0].output] = _corrected(fixed, means, float_inputs[layer], scheme)
            kernel = kernel_of(fixed, scheme.device, {})
            held[layer] = [kernel(row) for row in rows]
        for source in sources:
            if subgraph.consumers[source][-1] is layer:
                held.pop(source, None)
    return changes


def _corrected(
    fixed: FixedLayer, means: Array, float_means: Array, scheme: Scheme
) -> tuple[FixedLayer, tuple[Array, Array]]:
    """The layer as it will be quantised, with its new bias and its new weights in float, a row for each channel."""
    layer = fixed.layer
    assert layer.parameters is not None and layer.parameters.bias is not None and fixed.weights is not None
    channels, accumulator = layer.shape[1], float(fixed.weight_scale) * fixed.inputs[0].scale
    weights, bias = grouped(layer, layer.parameters.weights).reshape(channels, -1), channel_biases(layer)
    means, float_means = (
        one.reshape(layer.group, -1).repeat(channels // layer.group, 0) for one in (means, float_means)
    )
    integers = grouped(layer, fixed.weights).reshape(channels, -1).copy()
    wanted = ((weights * float_means).sum(axis=1) + bias) * accumulator
    if fixed.weight_bits > fixed.format.bits:
        # The layer rounds down.
        wanted += 2.0**fixed.shift / 2
    peak = np.abs(bias).max()
    # TIDL rounds down the factor of all biases, which the largest one shows.
    gain = np.abs(stored_biases(fixed, np.ones(channels), scheme)).max() / (peak * accumulator)
    new_bias = np.nan_to_num((wanted - (integers * means).sum(axis=1)) / (accumulator * gain))
    new_bias = np.clip(new_bias, -peak, peak).astype(np.float32)
    new_bias[np.abs(bias).argmax()] = bias[np.abs(bias).argmax()]
    with_bias = dataclasses.replace(layer, parameters=Parameters.of(layer.parameters.weights, new_bias))
    stored = stored_biases(dataclasses.replace(fixed, layer=with_bias), np.ones(channels), scheme)

    remainders = weights * np.float32(fixed.weight_scale) - integers
    is_inside = np.abs(integers) < np.abs(integers).max() - 1
    flips = np.where((np.abs(remainders) >= _NEAR_HALF) & is_inside, np.sign(remainders), 0)
    new_weights, rows = weights.copy(), np.arange(channels)
    for _ in range(_MOST_FLIPS):
        offsets = (integers * means).sum(axis=1) + stored - wanted
        after = np.abs(offsets[:, None] + flips * means)
        best = after.argmin(axis=1)
        helps = after[rows, best] < np.abs(offsets)
        chosen = rows[helps], best[helps]
        integers[chosen] += flips[chosen]
        new_weights[chosen] = integers[chosen] / fixed.weight_scale
        flips[chosen] = 0
    result = dataclasses.replace(fixed, weights=ungrouped(layer, integers[None, :, :, None]), bias=stored)
    return result, (new_weights, new_bias)
