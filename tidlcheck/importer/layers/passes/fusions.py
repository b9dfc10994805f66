"""Chains of layers that the importer fuses. It compares layer types and little else."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from tidlcheck.findings import Edge
from tidlcheck.graph.views import clip_bounds, cuts, reduced_axes
from tidlcheck.importer import faults
from tidlcheck.importer.layers.kinds import ActivationType, LayerKind
from tidlcheck.importer.layers.network import Layer, Network, named
from tidlcheck.target.schema import Fusion

_CLOSE = 1e-4


def _follow(network: Network, start: Layer, *kinds: LayerKind) -> list[Layer] | None:
    chain = [start]
    for kind in kinds:
        reader = network.first_reader(chain[-1], kind)
        if reader is None:
            return None
        chain.append(reader)
    return chain


def _fuse(network: Network, chain: Sequence[Layer], title: str, flaw: str | None, edge: Edge) -> Layer:
    """Replace a chain by its first layer, and report what that breaks."""
    head, members = chain[0], set(chain)
    outsiders = [
        (layer, reader) for layer in chain[:-1] for reader in network.readers_of(layer.output) if reader not in members
    ]
    producers = (network.producer(name) for layer in chain[1:] for name in layer.inputs if name not in head.inputs)
    orphans = [
        m
        for m in producers
        if m not in members
        and m.kind != LayerKind.INPUT
        and len(m.outputs) == 1
        and members.issuperset(network.readers_of(m.output))
    ]
    if orphans:
        message = (
            f"TIDL fuses the chain from here into a {title}, which leaves {named(orphans[0].node)} without a reader"
        )
        network.report(faults.FALSE_PATTERN, head.node, message, edge, effect="fails")
    elif outsiders:
        layer, reader = outsiders[0]
        message = f"TIDL fuses it into a {title} and deletes its output, which {named(reader.entry)} still reads"
        network.report(faults.FUSED_TENSOR_READER, layer.node, message, edge)
    elif flaw:
        network.report(faults.FALSE_PATTERN, head.node, f"TIDL takes the chain from here for a {title}, {flaw}", edge)
    for layer, reader in outsiders:
        network.rewire(reader, [head.inputs[0] if name == layer.output else name for name in reader.inputs])
    for layer in chain[1:]:
        network.remove(layer)
    head.nodes += [node for layer in chain[1:-1] for node in layer.nodes]
    network.take_output(head, chain[-1])
    network.fused.update(head.nodes)
    return head


def _between(network: Network, first: Layer, second: Layer) -> Edge:
    return network.edge_into(second.entry, first.nodes)


def _is_affine(layer: Layer, scale: float, shift: float) -> bool:
    if layer.scale is None or layer.shift is None or layer.activation:
        return False
    return bool(np.allclose(layer.scale, scale, rtol=_CLOSE, atol=0) and np.allclose(layer.shift, shift, rtol=_CLOSE))


def fuse_shuffles(network: Network) -> None:
    """In a release without a general Transpose, a shuffle's nodes are one layer, and their own limits do not apply."""
    if network.context.profile.fuses("shuffle"):
        network.fused.update(network.context.shuffled)


def _starts(network: Network, fusion: Fusion, kind: LayerKind) -> Iterable[Layer]:
    return network.of_kind(kind) if network.context.profile.fuses(fusion) else ()


def fuse_logits(network: Network) -> None:
    for start in _starts(network, "logit", LayerKind.CLIP):
        readers = network.readers_of(start.output)
        if clip_bounds(network.site(start)) != (0, 1) or sorted(r.kind for r in readers) != [
            LayerKind.BATCH_NORM,
            LayerKind.CLIP,
        ]:
            continue
        complement, top = sorted(readers, key=lambda reader: reader.kind)
        rest = _follow(network, complement, LayerKind.CLIP, LayerKind.ELEMENT_WISE, LayerKind.LOG)
        if rest is None or not _is(rest[2], "Div") or network.first_reader(top, LayerKind.ELEMENT_WISE) is not rest[2]:
            continue
        epsilon = network.context.profile.release.merges.logit_epsilon
        bounds = [clip_bounds(network.site(clip)) for clip in (top, rest[1])]
        flaw = None
        if not all(low and math.isclose(low, epsilon, rel_tol=_CLOSE) and high and high >= 1 for low, high in bounds):
            flaw = f"which clips at {epsilon:g} whatever the model says"
        elif rest[2].inputs[0] != top.output or not _is_affine(complement, -1, 1):
            flaw = "though it is not log(x / (1 - x))"
        fused = _fuse(network, [start, top, *rest], "standard inverse sigmoid", flaw, _between(network, *rest[2:]))
        fused.kind, fused.activation = LayerKind.BATCH_NORM, ActivationType.LOGIT


def _is(layer: Layer, op: str) -> bool:
    """An element-wise operator on two variables."""
    return layer.node.op == op and len(layer.inputs) == 2


def fuse_layer_norms(network: Network) -> None:
    for start in _starts(network, "layer-norm", LayerKind.REDUCE_MEAN):
        chain = _follow(
            network,
            start,
            LayerKind.ELEMENT_WISE,
            LayerKind.POW,
            LayerKind.REDUCE_MEAN,
            LayerKind.BATCH_NORM,
            LayerKind.SQRT,
            LayerKind.ELEMENT_WISE,
        )
        if chain is None or not _is(chain[1], "Sub") or not _is(chain[6], "Div"):
            continue
        flaw = _layer_norm_flaw(network, chain)
        _fuse(network, chain, "layer norm", flaw, _between(network, *chain[4:6])).kind = LayerKind.LAYER_NORM


def _layer_norm_flaw(network: Network, chain: Sequence[Layer]) -> str | None:
    mean, centred, power, variance, offset, root, ratio = chain
    for site in (network.site(mean), network.site(variance)):
        if site.rank() and reduced_axes(site) != ((site.rank() or 0) - 1,):
            return f"and normalises the last axis instead of axes {list(reduced_axes(site) or ())}"
    epsilon = 0 if offset.shift is None else float(offset.shift.flat[0])
    standard = (
        centred.inputs == [mean.inputs[0], mean.output]
        and ratio.inputs == [centred.output, root.output]
        and network.site(power).scalar(1) == 2
        and _is_affine(offset, 1, epsilon)
    )
    return None if standard else "though its operands or constants differ from one"


def fuse_gelus(network: Network) -> None:
    for start in _starts(network, "gelu", LayerKind.BATCH_NORM):
        chain = _follow(
            network, start, LayerKind.ERF, LayerKind.BATCH_NORM, LayerKind.ELEMENT_WISE, LayerKind.BATCH_NORM
        )
        if chain is None or start.inputs[0] not in chain[3].inputs:
            continue
        factors = ((start, math.sqrt(0.5), 0), (chain[2], 1, 1), (chain[4], 0.5, 0))
        standard = _is(chain[3], "Mul") and all(_is_affine(*factor) for factor in factors)
        flaw = None if standard else "though its constants or operators differ from one"
        _fuse(network, chain, "GELU", flaw, _between(network, *chain[1:3])).activation = ActivationType.GELU


def fuse_silus(network: Network) -> None:
    for sigmoid in _starts(network, "silu", LayerKind.SIGMOID):
        for product in network.first_readers(sigmoid):
            if product.kind != LayerKind.ELEMENT_WISE or not _is(product, "Mul"):
                continue
            other = product.inputs[product.inputs[0] == sigmoid.output]
            if network.producer(other) is network.source(sigmoid):
                flaw = None if other == sigmoid.inputs[0] else f"and uses the Sigmoid's input in place of '{other}'"
                fused = _fuse(network, [sigmoid, product], "SiLU", flaw, _between(network, sigmoid, product))
                fused.kind, fused.activation, fused.readers = LayerKind.BATCH_NORM, ActivationType.SILU, product.readers
                fused.scale, fused.shift = np.ones(1), np.zeros(1)
                break


def fuse_swishes(network: Network) -> None:
    for start in _starts(network, "swish", LayerKind.ELEMENT_WISE):
        chain = (
            _follow(network, start, LayerKind.SIGMOID, LayerKind.ELEMENT_WISE)
            if start.node.op in ("Mul", "Div")
            else None
        )
        if chain is None or len(start.inputs) != 1 or start.inputs[0] not in chain[2].inputs:
            continue
        site = network.context.as_read(start.node)
        factor = site.value(next(iter(site.constants), 0))
        same_shape = network.shape(start.inputs[0]) == network.shape(chain[2].output)
        if factor is not None and (factor == factor.flat[0]).all() and same_shape:
            alone = (
                network.source(start).kind == LayerKind.INPUT
                and network.first_reader(chain[2], LayerKind.OUTPUT) is not None
            )
            flaw = None if alone and _is(chain[2], "Mul") else "and then removes that layer as a no-op"
            fused = _fuse(network, chain, "Swish", flaw, _between(network, *chain[:2]))
            fused.kind, fused.activation = LayerKind.BATCH_NORM, ActivationType.SWISH


def fuse_patch_merging(network: Network) -> None:
    for reshape in _starts(network, "patch-merging", LayerKind.RESHAPE):
        firsts = network.readers_of(reshape.output)
        chains = [
            _follow(network, first, LayerKind.SLICE, LayerKind.CONCAT) for first in firsts if first.node.op == "Slice"
        ]
        whole = [chain for chain in chains if chain is not None]
        if len(firsts) != 4 or len(whole) != 4 or len({chain[2] for chain in whole}) != 1:
            continue
        concat = whole[0][2]
        whole.sort(key=lambda chain: concat.inputs.index(chain[1].output))
        starts = [(_halving_start(network, chain[0], -3), _halving_start(network, chain[1], -2)) for chain in whole]
        if set(starts) != {(0, 0), (1, 0), (0, 1), (1, 1)} or concat.rank - reshape.rank != 9:
            continue
        joined = network.context.as_read(concat.node).from_end(concat.node.attrs["axis"])
        standard = starts == [(0, 0), (1, 0), (0, 1), (1, 1)] and joined == -1
        flaw = None if standard else "and joins the slices in the standard order, on the last axis"
        members = [reshape, *(layer for chain in whole for layer in chain[:2]), concat]
        _fuse(network, members, "patch merging", flaw, _between(network, whole[0][1], concat))


def _halving_start(network: Network, layer: Layer, axis: int) -> int | None:
    site = network.context.as_read(layer.node)
    seen = cuts(site) if layer.node.op == "Slice" else None
    return seen[0].start if seen and seen[0].step == 2 and site.from_end(seen[0].axis) == axis else None
