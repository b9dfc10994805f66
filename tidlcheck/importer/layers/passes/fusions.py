"""Chains of layers that the importer fuses into one.

It compares the layers' kinds and little else. So each pass finds what the importer would fuse, and then looks for a
flaw: a way in which the chain computes something else than the fused layer.
"""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from tidlcheck.findings import Edge
from tidlcheck.graph.views import clip_bounds, cuts, reduced_axes
from tidlcheck.importer import faults
from tidlcheck.importer.layers.affine import Affine
from tidlcheck.importer.layers.kinds import ActivationType, LayerKind
from tidlcheck.importer.layers.network import CHANNELS, HEIGHT, WIDTH, Layer, Network, named
from tidlcheck.target.schema import Fusion

_TOLERANCE = 1e-4
"""How far a constant may be from the standard one, relative to it."""
_LAYER_NORM_AFTER_MEAN = (
    LayerKind.ELEMENT_WISE,  # x - mean
    LayerKind.POW,
    LayerKind.REDUCE_MEAN,
    LayerKind.BATCH_NORM,  # + epsilon
    LayerKind.SQRT,
    LayerKind.ELEMENT_WISE,  # (x - mean) / deviation
)
_GELU_AFTER_SCALING = (
    LayerKind.ERF,
    LayerKind.BATCH_NORM,  # + 1
    LayerKind.ELEMENT_WISE,  # * x
    LayerKind.BATCH_NORM,  # * 0.5
)
_PATCH_CORNERS = [(0, 0), (1, 0), (0, 1), (1, 1)]
"""The row and column at which each quarter of a patch merging starts, in the standard order."""
_PATCH_MERGING_SLICES = 2 * len(_PATCH_CORNERS)


def fuse_shuffles(network: Network) -> None:
    """In a release without a general Transpose, a shuffle's nodes are one layer, and their own limits do not apply."""
    if network.context.profile.fuses("shuffle"):
        network.fused.update(network.context.shuffled)


def fuse_logits(network: Network) -> None:
    """x = clip(x, 0, 1), and then log(clip(x) / clip(1 - x)) (tidl_mergeLogitLayer)."""
    for start in _candidates(network, "logit", LayerKind.CLIP):
        consumers = network.consumers(start.output)
        by_kind = {consumer.kind: consumer for consumer in consumers}
        if len(consumers) != 2 or by_kind.keys() != {LayerKind.BATCH_NORM, LayerKind.CLIP}:
            continue
        if clip_bounds(network.site(start)) != (0, 1):
            continue
        numerator = by_kind[LayerKind.CLIP]
        branch = _follow(network, by_kind[LayerKind.BATCH_NORM], LayerKind.CLIP, LayerKind.ELEMENT_WISE, LayerKind.LOG)
        if branch is None:
            continue
        complement, denominator, ratio, log = branch
        if not _is_binary(ratio, "Div") or network.first_consumer(numerator, LayerKind.ELEMENT_WISE) is not ratio:
            continue

        flaw = None
        epsilon = network.context.profile.release.merges.logit_epsilon
        if not _clips_at(network, numerator, epsilon) or not _clips_at(network, denominator, epsilon):
            flaw = f"which clips at {epsilon:g} whatever the model says"
        elif ratio.inputs[0] != numerator.output or not _is_affine(complement, scale=-1, shift=1):
            flaw = "though it is not log(x / (1 - x))"
        _fuse(network, [start, numerator, *branch], "standard inverse sigmoid", flaw, _edge(network, ratio, log))
        _make_activation(start, ActivationType.LOGIT)


def _clips_at(network: Network, clip: Layer, epsilon: float) -> bool:
    low, high = clip_bounds(network.site(clip))
    if low is None or high is None:
        return False
    return math.isclose(low, epsilon, rel_tol=_TOLERANCE) and high >= 1


def fuse_layer_norms(network: Network) -> None:
    """(x - mean(x)) / sqrt(mean((x - mean(x)) ** 2) + epsilon) (tidl_mergeLayerNormLayer)."""
    for mean in _candidates(network, "layer-norm", LayerKind.REDUCE_MEAN):
        chain = _follow(network, mean, *_LAYER_NORM_AFTER_MEAN)
        if chain is None:
            continue
        _, centred, _, _, offset, root, ratio = chain
        if _is_binary(centred, "Sub") and _is_binary(ratio, "Div"):
            _fuse(network, chain, "layer norm", _layer_norm_flaw(network, chain), _edge(network, offset, root))
            mean.kind = LayerKind.LAYER_NORM


def _layer_norm_flaw(network: Network, chain: Sequence[Layer]) -> str | None:
    mean, centred, power, variance, offset, root, ratio = chain
    for reduction in (mean, variance):
        site = network.site(reduction)
        rank = site.rank()
        axes = reduced_axes(site)
        if rank and axes != (rank - 1,):
            return f"and normalises the last axis instead of axes {list(axes or ())}"
    epsilon = 0 if offset.affine is None else float(offset.affine.shift[0])
    is_standard = (
        centred.inputs == [mean.inputs[0], mean.output]
        and ratio.inputs == [centred.output, root.output]
        and network.site(power).scalar(1) == 2
        and _is_affine(offset, scale=1, shift=epsilon)
    )
    return None if is_standard else "though its operands or constants differ from one"


def fuse_gelus(network: Network) -> None:
    """(erf(x / sqrt(2)) + 1) * x * 0.5 (tidl_mergeGeluLayer)."""
    for scaling in _candidates(network, "gelu", LayerKind.BATCH_NORM):
        chain = _follow(network, scaling, *_GELU_AFTER_SCALING)
        if chain is None:
            continue
        _, erf, plus_one, product, halving = chain
        if scaling.inputs[0] not in product.inputs:
            continue
        is_standard = (
            _is_affine(scaling, scale=math.sqrt(0.5), shift=0)
            and _is_affine(plus_one, scale=1, shift=1)
            and _is_binary(product, "Mul")
            and _is_affine(halving, scale=0.5, shift=0)
        )
        flaw = None if is_standard else "though its constants or operators differ from one"
        _fuse(network, chain, "GELU", flaw, _edge(network, erf, plus_one))
        _make_activation(scaling, ActivationType.GELU)


def fuse_silus(network: Network) -> None:
    """sigmoid(x) * x (tidl_mergeSiluLayer). Any output of the layer that produces x passes for x."""
    for sigmoid in _candidates(network, "silu", LayerKind.SIGMOID):
        for product in network.first_consumers(sigmoid):
            if product.kind is not LayerKind.ELEMENT_WISE or not _is_binary(product, "Mul"):
                continue
            left, right = product.inputs
            factor = right if left == sigmoid.output else left
            if network.producer(factor) is not network.source(sigmoid):
                continue
            flaw = None
            if factor != sigmoid.inputs[0]:
                flaw = f"and uses the Sigmoid's input in place of '{factor}'"
            _fuse(network, [sigmoid, product], "SiLU", flaw, _edge(network, sigmoid, product))
            _make_activation(sigmoid, ActivationType.SILU)
            sigmoid.affine = Affine.identity()
            # Unlike the other fusions, this one takes over the count of its last layer.
            sigmoid.consumer_count = product.consumer_count
            break


def fuse_swishes(network: Network) -> None:
    """sigmoid(x * c) * x, where c is one value, repeated in a shape that makes no BatchNorm (tidl_mergeSwishLayer)."""
    for scaling in _candidates(network, "swish", LayerKind.ELEMENT_WISE):
        if scaling.node.op not in ("Mul", "Div") or len(scaling.inputs) != 1:
            continue
        chain = _follow(network, scaling, LayerKind.SIGMOID, LayerKind.ELEMENT_WISE)
        if chain is None:
            continue
        _, sigmoid, product = chain
        x = scaling.inputs[0]
        if x not in product.inputs or network.shape(x) != network.shape(product.output):
            continue
        site = network.as_read(scaling)
        factor = site.value(site.constants[0]) if site.constants else None
        if factor is None or not (factor == factor.flat[0]).all():
            continue
        is_whole_network = network.source(scaling).kind is LayerKind.INPUT and network.makes_output(product)
        flaw = None
        if not is_whole_network or not _is_binary(product, "Mul"):
            flaw = "and then removes that layer as a no-op"
        _fuse(network, chain, "Swish", flaw, _edge(network, scaling, sigmoid))
        _make_activation(scaling, ActivationType.SWISH)


def fuse_patch_merging(network: Network) -> None:
    """Swin's four quarters: a Reshape, four pairs of Slices of step 2, and a Concat (tidl_fusePatchMergingBlock)."""
    for reshape in _candidates(network, "patch-merging", LayerKind.RESHAPE):
        branches = _patch_branches(network, reshape)
        if branches is None:
            continue
        _, first_columns, concat = branches[0]
        corners = [
            (_halving_start(network, rows, CHANNELS), _halving_start(network, columns, HEIGHT))
            for rows, columns, _ in branches
        ]
        layers_between = concat.order - reshape.order - 1
        if set(corners) != set(_PATCH_CORNERS) or layers_between != _PATCH_MERGING_SLICES:
            continue
        joined_axis = network.as_read(concat).from_end(concat.node.attrs["axis"])
        flaw = None
        if corners != _PATCH_CORNERS or joined_axis != WIDTH:
            flaw = "and joins the slices in the standard order, on the last axis"
        slices = [layer for rows, columns, _ in branches for layer in (rows, columns)]
        _fuse(network, [reshape, *slices, concat], "patch merging", flaw, _edge(network, first_columns, concat))


def _patch_branches(network: Network, reshape: Layer) -> list[list[Layer]] | None:
    """Four chains of Slice, Slice and one and the same Concat, in the order of the Concat's inputs."""
    consumers = network.consumers(reshape.output)
    if len(consumers) != len(_PATCH_CORNERS):
        return None
    branches = []
    for consumer in consumers:
        if consumer.kind is LayerKind.OUTPUT or consumer.node.op != "Slice":
            return None
        branch = _follow(network, consumer, LayerKind.SLICE, LayerKind.CONCAT)
        if branch is None:
            return None
        branches.append(branch)
    concat = branches[0][-1]
    if any(branch[-1] is not concat for branch in branches):
        return None
    return sorted(branches, key=lambda branch: concat.inputs.index(branch[1].output))


def _halving_start(network: Network, layer: Layer, axis: int) -> int | None:
    """Where a Slice starts, if it takes every other cell of this axis."""
    if layer.node.op != "Slice":
        return None
    site = network.as_read(layer)
    slices = cuts(site)
    if slices and slices[0].step == 2 and site.from_end(slices[0].axis) == axis:
        return slices[0].start
    return None


# Matching


def _candidates(network: Network, fusion: Fusion, kind: LayerKind) -> Iterable[Layer]:
    """The layers at which a chain may start. There are none in a release without the fusion."""
    if not network.context.profile.fuses(fusion):
        return ()
    return network.of_kind(kind)


def _follow(network: Network, start: Layer, *kinds: LayerKind) -> list[Layer] | None:
    """`start` and the layers behind it, if each one's first consumer is of the next kind."""
    chain = [start]
    for kind in kinds:
        consumer = network.first_consumer(chain[-1], kind)
        if consumer is None:
            return None
        chain.append(consumer)
    return chain


def _is_binary(layer: Layer, op: str) -> bool:
    """Whether it is this operator, on two variables."""
    return layer.node.op == op and len(layer.inputs) == 2


def _is_affine(layer: Layer, *, scale: float, shift: float) -> bool:
    if layer.affine is None or layer.activation is not None:
        return False
    has_scale = np.allclose(layer.affine.scale, scale, rtol=_TOLERANCE, atol=0)
    has_shift = np.allclose(layer.affine.shift, shift, rtol=_TOLERANCE)
    return has_scale and has_shift


# Fusing


def _edge(network: Network, producer: Layer, consumer: Layer) -> Edge:
    return network.edge_into(consumer.entry, producer.nodes)


def _make_activation(layer: Layer, activation: ActivationType) -> None:
    layer.kind = LayerKind.BATCH_NORM
    layer.activation = activation


def _fuse(network: Network, chain: Sequence[Layer], title: str, flaw: str | None, edge: Edge) -> None:
    """Replace a chain by its first layer, and report what that breaks. A barrier on `edge` prevents the fusion."""
    head = chain[0]
    cut_off = _outside_consumers(network, chain)
    orphan = _orphaned_producer(network, chain)
    if orphan is not None:
        message = f"TIDL fuses the chain from here into a {title}, which leaves {named(orphan.node)} without a consumer"
        network.report(faults.FALSE_PATTERN, head.node, message, edge, effect="fails")
    elif cut_off:
        member, consumer = cut_off[0]
        message = f"TIDL fuses it into a {title} and deletes its output, which {named(consumer.entry)} still reads"
        network.report(faults.FUSED_TENSOR_READER, member.node, message, edge)
    elif flaw is not None:
        network.report(faults.FALSE_PATTERN, head.node, f"TIDL takes the chain from here for a {title}, {flaw}", edge)

    # The import fails if there are any. They are kept connected so that the later passes can judge the rest.
    for member, consumer in cut_off:
        network.replace_input(consumer, member.output, head.inputs[0])
    for member in chain[1:]:
        network.remove(member)
    for member in chain[1:-1]:
        head.nodes += member.nodes
    network.take_output(head, chain[-1])
    network.fused.update(head.nodes)


def _outside_consumers(network: Network, chain: Sequence[Layer]) -> list[tuple[Layer, Layer]]:
    """Each member but the last, with each layer outside the chain that reads it."""
    pairs = []
    for member in chain[:-1]:
        pairs += [(member, consumer) for consumer in network.consumers(member.output) if consumer not in chain]
    return pairs


def _orphaned_producer(network: Network, chain: Sequence[Layer]) -> Layer | None:
    """A layer outside the chain that only the chain's later members read."""
    for member in chain[1:]:
        for name in member.inputs:
            producer = network.producer(name)
            if name in chain[0].inputs or producer in chain:
                continue
            if producer.kind is LayerKind.INPUT or len(producer.outputs) != 1:
                continue
            if all(consumer in chain for consumer in network.consumers(producer.output)):
                return producer
    return None
