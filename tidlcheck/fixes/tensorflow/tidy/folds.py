"""Scales, shifts and Pads, folded into the layer next to them."""

from functools import partial

import numpy as np

from tidlcheck.analysis.roles import is_trained_layer
from tidlcheck.analysis.tensorflow.affines import OPERATORS, Affine, affine
from tidlcheck.edit.tensorflow import Builder
from tidlcheck.fixes.cache import AnalysisCache
from tidlcheck.fixes.exactness import doubt_of_rounding
from tidlcheck.fixes.rewrite import AnyBuild
from tidlcheck.fixes.step import step
from tidlcheck.graph import Graph, Node, Site
from tidlcheck.graph.tensorflow import CONVOLUTIONS, is_channels_first, is_non_negative, padded_same, plane_pads, window


def _plan_affine_fold(site: Site) -> AnyBuild | None:
    """At the last node of a run of scales and shifts."""
    graph, whole, count = site.graph, affine(site), 1
    reader = graph.sole_reader(site.node.output)
    if whole is None or (reader is not None and affine(site.at(reader)) is not None):
        return None
    may_flip = doubt_of_rounding(graph, site.node.output) is not None
    while (before := graph.producers.get(whole.source)) is not None and graph.sole_reader(whole.source):
        if (earlier := affine(site.at(before))) is not None:
            whole, count = whole.after(earlier), count + 1
        elif (
            before.op in (*CONVOLUTIONS, "MatMul")
            and site.at(before).constant(1)
            and not is_channels_first(site.at(before))
        ):
            if (count, site.node.op) == (1, "BiasAdd") or (may_flip and not is_trained_layer(graph, before)):
                return None
            return partial(_into_weights, site.at(before), whole)
        else:
            break
    return partial(_as_one, whole) if count > 1 and not may_flip and len(site.out_shape() or ()) == 4 else None


def _as_one(whole: Affine, builder: Builder) -> None:
    builder.replace(builder.affine(whole))


def _into_weights(layer: Site, whole: Affine, builder: Builder) -> None:
    weights, scale = np.asarray(layer.value(1)), whole.scale
    if layer.node.op == "DepthwiseConv2dNative":
        scale = scale.reshape(weights.shape[2:])
    elif layer.attr("transpose_b"):
        scale = scale[:, None]
    source = whole.source
    if whole.scales:
        # A new node, since a tensor that keeps its name must keep its values.
        source = builder.like(layer.node, [layer.node.inputs[0], builder.constant(weights * scale)])
    _as_one(Affine(source, np.ones_like(whole.scale), whole.shift), builder)


@step("fold-batch-norm")
def fold_batch_norm(graph: Graph, analyses: AnalysisCache) -> list[tuple[Node, AnyBuild]]:
    """Fold batch norms, and arithmetic with per-channel constants, into the weights before them or into one another."""
    builds = ((site.node, _plan_affine_fold(site)) for site in analyses.sites(graph, *OPERATORS))
    return [(node, build) for node, build in builds if build is not None]


def plan_pad_fold(site: Site) -> AnyBuild | None:
    """At a convolution or MaxPool that reads a Pad."""
    pad = site.graph.producers.get(site.node.input(0))
    if pad is None or pad.op != "Pad" or site.node.op not in (*CONVOLUTIONS, "MaxPool") or is_channels_first(site):
        return None
    amounts, seen, shape = plane_pads(site.at(pad)), window(site), site.at(pad).shape()
    if amounts is None or seen is None or shape is None:
        return None
    if any(seen.pads) or (site.node.op == "MaxPool" and not is_non_negative(site.graph, pad.inputs[0])):
        return None
    (begin, end), same = amounts, padded_same(seen, shape[1:3])
    # TIDL's SAME is right for odd kernels, and in a pool for even pads. More padding at the end may be out of reach.
    is_right = all(k % 2 for k in seen.kernel) and (site.node.op != "MaxPool" or same.begin == same.end)
    fits = is_right and begin == same.begin
    if fits and all(more - less >= 0 for more, less in zip(end, same.end, strict=True)):
        planes = tuple(-(-n // s) for n, s in zip(shape[1:3], seen.strides, strict=True))
        if planes == (site.out_shape() or ())[1:3]:
            return partial(repad, site.node, pad.inputs[0], "SAME", [0, 0], [0, 0])
    return None


def repad(node: Node, source: str, padding: str, begin: list[int], end: list[int], builder: Builder) -> None:
    builder.update(node, [builder.pad(source, begin, end), *node.inputs[1:]], padding=padding, explicit_paddings=None)


@step("fold-pad")
def fold_pad(graph: Graph, analyses: AnalysisCache) -> list[tuple[Node, AnyBuild]]:
    """Turn a Pad into the SAME padding of its reader."""
    builds = ((site.node, plan_pad_fold(site)) for site in analyses.sites(graph, *CONVOLUTIONS, "MaxPool"))
    return [(node, build) for node, build in builds if build is not None]
