"""Arithmetic and activations, in the few operators that TIDL's TensorFlow reader knows."""

from tidlcheck.analysis.tensorflow.affines import DEFAULT_EPSILON, OPERATORS, affine
from tidlcheck.edit.tensorflow import Builder
from tidlcheck.fixes.rewrite import AnyBuild, Match, known, require
from tidlcheck.fixes.tensorflow.rewrites import rewrite


def _require_maps(match: Match) -> None:
    types = [match.type_of(name) for name in match.node.inputs]
    require(not any(name in match.graph.constants for name in match.node.inputs), "it has a constant operand")
    require(all(t.dtype == "float32" and len(t.shape or ()) == 4 for t in types), "it is not on float32 maps of 4 dims")


@rewrite("older-name", ops=["AddV2", "FusedBatchNormV2", "FusedBatchNormV3"], priority=10)
def older_name(match: Match) -> AnyBuild:
    """Call AddV2 and FusedBatchNormV3 by the older names that TIDL knows."""
    node = match.node
    if node.op == "AddV2":
        require(not any(map(match.constant, (0, 1))), "its constant operand does not go channel by channel")
        return lambda builder: builder.update(node, op="Add")
    require(not match.attr("is_training", True), "it is in training mode; export the model for inference")
    require(len(node.outputs) == 1 and match.dtype() == "float32" and match.rank() == 4, "it is not a plain batch norm")
    epsilon = match.attr("epsilon", DEFAULT_EPSILON)
    return lambda builder: builder.update(node, op="FusedBatchNorm", U=None, epsilon=epsilon)


@rewrite("constant-arithmetic", cures=["unsupported-operator", "missing-attribute"], ops=OPERATORS, priority=20)
def constant_arithmetic(match: Match) -> AnyBuild:
    """Write Add, Sub, Mul, RealDiv and Neg with a per-channel constant as BiasAdd or FusedBatchNorm."""
    terms = known(affine(match), "it does not scale or shift each channel by a constant")
    require(len(match.out_shape() or ()) == 4, "TIDL scales and shifts only tensors of 4 dims")
    return lambda builder: builder.replace(builder.affine(terms))


@rewrite("sub-to-add", ops=["Sub"], priority=30)
def sub_to_add(match: Match) -> AnyBuild:
    """Subtract a tensor by adding its negative; x - |x|, as in a spelt-out PRelu, becomes one Relu."""
    _require_maps(match)
    x, y = match.node.inputs
    producer = match.graph.producers.get(y)
    if producer is not None and (producer.op, producer.inputs) == ("Abs", (x,)):
        return lambda builder: builder.replace(_negative_part(builder, x, 2))
    return lambda builder: builder.replace(builder.op("Add", x, builder.scale(y, -1)))


@rewrite("two-relus", ops=["LeakyRelu", "Abs"], priority=10)
def two_relus(match: Match) -> AnyBuild:
    """Write LeakyRelu and Abs as a Relu for each sign."""
    _require_maps(match)
    x, slope = match.node.inputs[0], -1 if match.node.op == "Abs" else match.attr("alpha", 0.2)
    return lambda builder: builder.replace(builder.op("Add", builder.op("Relu", x), _negative_part(builder, x, slope)))


def _negative_part(builder: Builder, x: str, slope: float) -> str:
    return builder.scale(builder.op("Relu", builder.scale(x, -1)), -slope)
