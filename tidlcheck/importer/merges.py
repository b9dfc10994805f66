"""Layers that the importer merges into their neighbours: activations, quantisers, identities and slices."""

import math

from tidlcheck.checks.convolution import is_patch_embedding, planar
from tidlcheck.checks.slicing import gather_becomes_slice
from tidlcheck.graph.views import Window, clip_bounds, cuts
from tidlcheck.importer.layers import HEIGHT, WIDTH, Layer, Network, named

_FUSED_NAMES = {"gelu": "GELU", "silu": "SiLU", "swish": "Swish"}
_UNSIGNED_OPS = frozenset({"Relu", "Sigmoid", "Softmax"})
_KEEP_THE_TYPE = frozenset(
    {"Pooling", "Reshape", "Flatten", "Squeeze", "Transpose", "Slice", "Pad", "Resize", "Blocks"}
)


def merge_quantizers(network: Network) -> None:
    """In pre-quantised mode a Relu is merged first, and then each quantiser, as a clip to its range."""
    if not network.subject.prequantized:
        return
    merge_relus(network)
    for layer in network.of_kind("Quantize"):
        source = network.source(layer)
        source.activation = source.activation or "range"
        _remove_identity(network, layer)


def remove_identities(network: Network) -> None:
    for layer in network:
        pools_one_cell = layer.node.op == "GlobalAveragePool" and (network.shape(layer.inputs[0]) or ())[-2:] == (1, 1)
        if layer.kind in ("Identity", "Quantize") or pools_one_cell:
            _remove_identity(network, layer)


def remove_unit_layers(network: Network) -> None:
    """A Resize by 1 and a 1x1 MaxPool go into a producer that has no other reader."""
    for layer in network.of_kind("Resize", "Pooling"):
        is_unit = layer.kind == "Resize" or (layer.node.op == "MaxPool" and layer.node.attrs["kernel_shape"] == (1, 1))
        shape = network.shape(layer.output)
        if (
            is_unit
            and shape is not None
            and shape == network.shape(layer.inputs[0])
            and network.source(layer).readers == 1
        ):
            _remove_identity(network, layer)


def remove_squeezes(network: Network) -> None:
    """A Squeeze that changes none of the six slots hands its name to the tensor before it."""
    for layer in network.of_kind("Squeeze"):
        shape = network.shape(layer.output)
        if layer.node.op != "Squeeze" or shape is None or shape != network.shape(layer.inputs[0]):
            continue
        site = network.subject.as_read(layer.node)
        innermost = max(map(site.from_end, site.ints(1, "axes") or (0,)))
        others = [reader for reader in network.readers_of(layer.inputs[0]) if reader is not layer]
        between_borders = network.source(layer).kind == "Input" and network.first_reader(layer, "Output") is not None
        if others and math.prod(shape[:innermost]) == 1 and not between_borders and others[0].kind != "Output":
            message = f"TIDL removes it by renaming its input, which {named(others[0].entry)} still reads"
            network.report("shared-squeeze", "fails", layer.node, message, network.edge_into(layer.node))


def _remove_identity(network: Network, layer: Layer) -> None:
    source = network.source(layer)
    if len(network.readers_of(layer.inputs[0])) == 1 and source.output == layer.inputs[0]:
        network.absorb_reader(source, layer)
    else:
        network.bypass(layer)


def merge_clips(network: Network) -> None:
    into = network.subject.profile.release.merges.clip_into
    for clip in network.of_kind("Clip"):
        low = clip_bounds(network.site(clip))[0]
        clip.activation, clip.activation_node = "clip", clip.node
        clip.lowest = -math.inf if low is None else low
        source = network.source(clip)
        if source.kind not in into or source.readers != 1 or source.activation not in (None, "clip", "relu", "range"):
            continue
        if source.kind == "Relu":
            source.kind, source.lowest = "Clip", 0
        source.activation, source.activation_node = "clip", source.activation_node or clip.node
        source.lowest = max(source.lowest, clip.lowest)
        network.absorb_reader(source, clip)


def merge_relus(network: Network) -> None:
    into = network.subject.profile.release.merges.relu_into
    for relu in network.of_kind("Relu"):
        source = network.source(relu)
        if source.kind not in into or source.readers != 1:
            continue
        edge = network.edge_into(relu.node)
        replaced = _FUSED_NAMES.get(source.activation or "")
        if others := [reader for reader in network.readers_of(source.output) if reader is not relu]:
            message = (
                f"TIDL merges it into the fused {replaced} before it, whose output {named(others[0].entry)} reads too"
            )
            network.report("fused-tensor-reader", "fails", relu.node, message, edge)
            continue
        if replaced:
            message = f"TIDL merges it into the fused {replaced} before it, and the {replaced} is lost"
            network.report("relu-replaces-activation", "wrong", relu.node, message, edge)
        elif source.lowest > 0:
            message = f"TIDL merges it into the Clip before it, whose minimum of {source.lowest:g} becomes 0"
            network.report("relu-replaces-activation", "wrong", relu.node, message, edge)
        source.activation = "clip" if source.activation == "clip" else "relu"
        source.activation_node, source.lowest = source.activation_node or relu.node, 0
        network.absorb_reader(source, relu)


def join_slices(network: Network) -> None:
    """A cut of H and a cut of W become one crop, and the first is deleted whoever else reads it."""
    cropped: set[Layer] = set()
    for layer in network.of_kind("Slice", "Gather"):
        source = network.source(layer)
        if layer.kind == "Gather" and gather_becomes_slice(network.subject.as_read(layer.node)):
            network.dissolved.add(layer.node)
        if source in cropped or {_cut_axis(network, layer), _cut_axis(network, source)} != {HEIGHT, WIDTH}:
            continue
        cropped.add(layer)
        parts = sum(bool(network.readers_of(name)) for name in layer.outputs)
        if len(network.readers_of(layer.inputs[0])) > 1 or parts > 1:
            message = f"TIDL joins it with {named(source.node)} into one crop, though more is read of that one's output"
            network.report("shared-slice", "fails", layer.node, message, network.edge_into(layer.node))


def _cut_axis(network: Network, layer: Layer) -> int | None:
    site = network.subject.as_read(layer.node)
    if layer.kind == "Slice":
        seen = cuts(site) if layer.node.op == "Slice" else None
        return site.from_end(seen[0].axis if seen else site.attr("axis", 0))
    # With a scalar index, a Reshape follows the cut.
    if (
        layer.kind == "Gather"
        and gather_becomes_slice(site)
        and (site.rank(1) or layer.node is not network.maker(layer.output).node)
    ):
        return site.from_end(site.attr("axis", 0))
    return None


def convert_matrix_layers(network: Network) -> None:
    """What becomes of an activation that was merged into a patch embedding or a matrix product."""
    subject = network.subject
    for layer in network.of_kind("Convolution", "Gemm", "MatMul"):
        site, activation = subject.as_read(layer.node), layer.activation_node
        if layer.kind == "Convolution":
            seen, plane = planar(site), (network.shape(layer.inputs[0]) or ())[-2:]
            least = subject.profile.release.merges.patch_kernel
            if seen and not subject.prequantized and is_patch_embedding(seen, site.attr("group", 1), plane, least):
                _convert_patch_embedding(network, layer, seen)
        elif activation is None:
            continue
        elif layer.kind == "Gemm":
            bias, shape = site.value(2), network.shape(layer.output)
            if bias is not None and bias.any() and shape is not None and shape[HEIGHT] > 1:
                message = f"TIDL applies it before the bias of {named(layer.node)}, which has {shape[HEIGHT]} rows"
                network.report("gemm-activation", "wrong", activation, message, network.edge_into(activation))
        elif layer.lowest >= 0 and all(_is_signed(network, network.maker(name)) for name in layer.inputs):
            message = f"it merges into {named(layer.node)}, and TIDL refuses an unsigned product of signed inputs"
            effect = "warning" if subject.profile.is_osrt else "fails"
            network.report("matmul-clip", effect, activation, message, network.edge_into(activation))


def _convert_patch_embedding(network: Network, layer: Layer, seen: Window) -> None:
    side, shifted = seen.kernel[0], any(seen.begin) or layer.pad is not None
    before, after = network.shape(layer.inputs[0]), network.shape(layer.output)
    if (shifted or any(seen.end)) and (
        before is None or after is None or after[-2:] != tuple(n // side for n in before[-2:])
    ):
        return
    layer.kind = "PatchEmbedding"
    network.dissolved.add(layer.node)
    if shifted:
        network.report("shifted-window", "wrong", layer.node, "TIDL makes it a matrix product, and drops its pads")
    if (activation := layer.activation_node) is not None:
        message = f"it merges into {named(layer.node)}, which TIDL then makes a matrix product without it"
        network.report("patch-activation", "wrong", activation, message, network.edge_into(activation))


def _is_signed(network: Network, layer: Layer) -> bool:
    """Whether TIDL gives the layer's output a signed type. A network input counts as signed."""
    pending, seen = [layer], {layer}
    while pending:
        layer = pending.pop()
        if layer.lowest >= 0 or (layer.node.op in _UNSIGNED_OPS and layer.activation is None):
            continue
        if layer.kind not in _KEEP_THE_TYPE and (layer.kind not in ("EltWise", "Concat") or len(layer.inputs) < 2):
            return True
        sources = set(map(network.maker, layer.inputs)) - seen
        seen |= sources
        pending += sources
    return False
