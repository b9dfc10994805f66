"""BatchNormalization, folded into the weights before it."""

from functools import partial

import msgspec
import numpy as np

from tidlcheck.analysis.roles import is_trained_layer
from tidlcheck.edit.builder import Builder
from tidlcheck.fixes.cache import AnalysisCache
from tidlcheck.fixes.exactness import doubt_of_rounding
from tidlcheck.fixes.step import Proposals, step
from tidlcheck.graph import Array, Graph, Site


@step("fold-batch-norm")
def fold_batch_norm(graph: Graph, analyses: AnalysisCache) -> Proposals:
    """Fold BatchNormalization into the Conv, ConvTranspose or Gemm before it."""
    proposals: Proposals = []
    for norm in analyses.sites(graph, "BatchNormalization"):
        source = graph.producers.get(norm.node.input(0))
        if source is None or not _takes_a_scale(norm.at(source)):
            continue
        if not is_trained_layer(graph, source) and doubt_of_rounding(graph, norm.node.output):
            continue
        if (terms := _terms(norm)) is not None:
            proposals.append((norm.node, partial(_fold, norm.at(source), *terms)))
    return proposals


def _takes_a_scale(layer: Site) -> bool:
    """Not in float16, where the folded weights would round differently."""
    node = layer.node
    return (
        node.op in ("Conv", "ConvTranspose", "Gemm")
        and not node.domain
        and layer.graph.sole_reader(node.output) is not None
        and layer.dtype(1) in ("float32", "float64")
        and all(name in layer.graph.constants for name in node.inputs[1:] if name)
    )


def _terms(norm: Site) -> tuple[Array, Array] | None:
    """The scale and shift of each channel."""
    values = [value.astype(np.float64) for index in range(1, 5) if (value := norm.value(index)) is not None]
    is_training = norm.attr("training_mode") or any(norm.node.outputs[1:])
    if is_training or len(values) != 4 or any(value.ndim != 1 for value in values):
        return None
    gain, bias, mean, variance = values
    with np.errstate(all="ignore"):
        scale = gain / np.sqrt(variance + norm.attr("epsilon", 1e-5))
        shift = bias - mean * scale
    return (scale, shift) if np.isfinite([scale, shift]).all() else None


def _fold(layer: Site, scale: Array, shift: Array, builder: Builder) -> None:
    node = layer.node
    weights, bias = layer.graph.constants[node.inputs[1]].value(), layer.value(2)
    factor = scale.astype(weights.dtype)
    if node.op == "ConvTranspose":
        groups = layer.attr("group", 1)
        factor = np.repeat(factor.reshape(groups, -1), len(weights) // groups, axis=0)
    elif node.op == "Gemm" and not layer.attr("transB"):
        factor = factor[None]
    scaled = weights * factor.reshape(factor.shape + (1,) * (weights.ndim - factor.ndim))
    offset = shift if bias is None else layer.attr("beta", 1.0) * bias * scale + shift
    # New constants, since other nodes may share the old ones.
    inputs = [node.inputs[0], *(builder.constant(values, weights.dtype.name) for values in (scaled, offset))]
    builder.update(node, inputs, **({"beta": 1.0} if "beta" in node.attrs else {}))
    # The layer's old output is gone: a tensor that keeps its name must keep its values.
    outputs = (builder.edit.anchor.output,)
    builder.edit.added[-1] = msgspec.structs.replace(builder.edit.added[-1], outputs=outputs)
    builder.edit.removed.append(builder.edit.anchor)
