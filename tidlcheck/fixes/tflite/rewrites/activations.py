"""Activations that a reader lacks or drops, from those that it has."""

import numpy as np

from tidlcheck.edit.tflite import TfliteBuilder
from tidlcheck.fixes.exactness import doubt_near_zero
from tidlcheck.fixes.rewrite import AnyBuild, Match, exact_unless, known, require
from tidlcheck.fixes.tflite.conditions import image_shape, require_float
from tidlcheck.fixes.tflite.rewrites import rewrite
from tidlcheck.graph.tflite import CONVOLUTIONS, activation

_LIMITS = {"RELU_N1_TO_1": (-1.0, 1.0), "RELU_0_TO_1": (0.0, 1.0)}


@rewrite("fuse-relu6", cures=["unsupported-operator"], ops=["RELU6"], priority=10)
def fuse_relu6(match: Match) -> AnyBuild:
    """Fuse RELU6 into the convolution before it, or into a 1x1 depthwise convolution that changes nothing."""
    require_float(match, "put the ReLU6 straight after a convolution")
    x, channels = match.node.input(0), image_shape(match)[3]
    # A fused node would take another name, and so leave the user's deny list.
    source = None if x in match.profile.options.deny_nodes else match.graph.producers.get(x)
    fuses = (
        source and source.op in CONVOLUTIONS and match.graph.sole_reader(x) and activation(match.at(source)) == "NONE"
    )

    def build(b: TfliteBuilder) -> None:
        if source is not None and fuses:
            b.replace(b.like(source, fused_activation_function="RELU6"))
        else:
            # TIDL would remove an ADD of 0 or a MUL by 1, and the activation with it.
            ones = np.ones((1, 1, 1, channels), np.float32)
            b.replace(b.convolve("DEPTHWISE_CONV_2D", x, ones, fused_activation_function="RELU6"))

    return build


@rewrite("expand-hard-swish", cures=["unsupported-operator"], ops=["HARD_SWISH"], priority=10)
def expand_hard_swish(match: Match) -> AnyBuild:
    """Write HARD_SWISH as x * relu6(x + 3) / 6."""
    require_float(match, "train with ReLU6 or SiLU, or import the fixed float model instead of quantising it")
    x = match.node.input(0)
    return lambda b: b.replace(b.op("MUL", x, b.op("MUL", b.add(x, 3.0, "RELU6"), 1 / 6)))


@rewrite("expand-clip", cures=["unsupported-operator"], ops=_LIMITS, priority=10)
def expand_clip(match: Match) -> AnyBuild:
    """Write a clip to [-1, 1] or [0, 1] as a scaled RELU6."""
    require_float(match, "clip with ReLU6")
    low, high = _LIMITS[match.node.op]
    scale = 6 / (high - low)

    def build(b: TfliteBuilder) -> None:
        stretched = b.op("MUL", match.node.input(0), scale)
        clipped = b.add(stretched, -low * scale, "RELU6") if low else b.op("RELU6", stretched)
        result = b.op("MUL", clipped, 1 / scale)
        b.replace(b.add(result, low) if low else result)

    return exact_unless(doubt_near_zero(match) if low else None, build)


@rewrite("expand-prelu", cures=["unsupported-operator"], ops=["PRELU"], priority=10)
def expand_prelu(match: Match) -> AnyBuild:
    """Write PRELU as LEAKY_RELU if it has one slope, and otherwise as relu(x) - slope * relu(-x)."""
    require_float(match, "use LeakyReLU or ReLU")
    x, slope = match.node.input(0), known(match.constant(1), "its slope is computed")
    require(match.shape() == match.out_shape(), "its slope enlarges its input")

    def build(b: TfliteBuilder) -> None:
        b.edit.is_proven = True
        slopes = slope.value()
        if (slopes == slopes.flat[0]).all():
            b.replace(b.op("LEAKY_RELU", x, alpha=float(slopes.flat[0])))
            return
        factors = slopes.ravel() if slopes.size == slopes.shape[-1] else slopes.reshape(_of_rank(slopes.shape, b, x))
        b.replace(b.add(b.op("RELU", x), b.op("MUL", b.op("RELU", b.op("MUL", x, -1.0)), -factors)))

    return build


def _of_rank(shape: tuple[int, ...], b: TfliteBuilder, x: str) -> tuple[int, ...]:
    return (1,) * (len(b.shape(x)) - len(shape)) + shape


@rewrite("unfuse-activation", cures=["dropped-activation"], priority=100)
def unfuse_activation(match: Match) -> AnyBuild:
    """Make a fused activation that TIDL drops a node of its own."""
    require_float(match, "keep the activation apart from this layer")
    fused = activation(match)
    require(fused in ("RELU", "RELU6", "RELU_N1_TO_1", "TANH"), f"TFLite has no operator for {fused}")
    return lambda b: b.replace(b.activate(b.like(match.node, fused_activation_function="NONE"), fused))


@rewrite("barrier", priority=100)
def barrier(match: Match) -> AnyBuild:
    """Keep two layers that TIDL would merge wrongly apart, with a LEAKY_RELU of alpha 1."""
    edge = known(match.finding.edge, "no single connection is at fault")
    reader = known(match.graph.producers.get(edge.reader))
    require_float(Match(match.graph, reader, match.types, match.finding, match.profile), "keep the layers apart")
    producer, fused = match.graph.producers.get(edge.tensor), activation(match.at(reader))
    require(
        not (producer and producer.op == "LEAKY_RELU" and producer.attrs.get("alpha") == 1),
        "the layers are apart already",
    )

    def build(b: TfliteBuilder) -> None:
        if edge.tensor == reader.output:
            plain = b.like(reader, fused_activation_function="NONE")
            b.replace(b.activate(b.barrier(plain), fused), node=reader)
        else:
            apart = b.barrier(edge.tensor)
            b.rewire(reader, [apart if name == edge.tensor else name for name in reader.inputs])

    return build
