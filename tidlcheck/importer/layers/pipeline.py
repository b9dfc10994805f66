"""Compiling one network: the whole graph stand-alone, or one subgraph in osrt. There is no fallback from here on."""

from collections.abc import Callable, Sequence

from tidlcheck.findings import Effect
from tidlcheck.graph import FORMATS, Format, Node
from tidlcheck.importer import faults
from tidlcheck.importer.collector import FindingCollector
from tidlcheck.importer.context import QUANTIZERS, ImportContext
from tidlcheck.importer.layers.capacity import check_capacity, check_layer_count
from tidlcheck.importer.layers.network import CHANNELS, Network
from tidlcheck.importer.layers.passes import affines, batches, fusions, matrices, merges, shapes, slices
from tidlcheck.importer.layers.passes import pad_merges as windows
from tidlcheck.importer.layers.passes import padded_buffers as padded
from tidlcheck.importer.layers.passes import unsupported_pads as pads
from tidlcheck.importer.layers.passes.centred_windows import check_centred_windows
from tidlcheck.importer.layers.passes.missing_shapes import check_unrecorded_shapes
from tidlcheck.importer.layers.passes.quantizers import check_quantizers
from tidlcheck.target.schema import Stage

_ONNX: tuple[Format, ...] = ("onnx",)

# In the importer's order, as each pass sees the result of those before it, and with the formats that can set it off.
PASSES: tuple[tuple[Callable[[Network], None], tuple[Format, ...]], ...] = (
    (affines.convert_arithmetic, FORMATS),
    (merges.merge_quantizers, _ONNX),
    (fusions.fuse_shuffles, _ONNX),
    (fusions.fuse_logits, _ONNX),
    (fusions.fuse_layer_norms, _ONNX),
    (fusions.fuse_gelus, _ONNX),
    (fusions.fuse_silus, FORMATS),
    (merges.merge_clips, FORMATS),
    (pads.merge_pads, FORMATS),
    (check_centred_windows, ("tflite", "tensorflow")),
    (shapes.propagate_first_shapes, _ONNX),
    (fusions.fuse_swishes, _ONNX),
    (fusions.fuse_patch_merging, _ONNX),
    (slices.check_split_readers, _ONNX),
    (slices.join_slices, _ONNX),
    (merges.remove_identities, FORMATS),
    (merges.merge_relus, FORMATS),
    (affines.merge_affines, FORMATS),
    (windows.convert_negative_pads, _ONNX),
    (merges.merge_relus, FORMATS),
    (matrices.convert_matrix_layers, FORMATS),
    (matrices.fuse_weighted_sums, _ONNX),
    (affines.remove_no_ops, FORMATS),
    (merges.remove_unit_layers, FORMATS),
    (affines.convert_depthwise_scales, FORMATS),
    (shapes.convert_pooled_convs, _ONNX),
    (shapes.merge_flattens, _ONNX),
    (affines.fold_into_convs, FORMATS),
    (batches.check_batch_slot, _ONNX),
    (batches.check_batch_groups, _ONNX),
    (batches.check_large_batches, _ONNX),
    (batches.check_shared_inputs, _ONNX),
    (shapes.check_moved_columns, _ONNX),
    (merges.remove_squeezes, _ONNX),
    (shapes.join_transposes, _ONNX),
    (matrices.check_sliced_products, _ONNX),
    (windows.check_windows, _ONNX),
    (padded.check_padded_tensors, _ONNX),
    (check_unrecorded_shapes, _ONNX),
    (check_layer_count, FORMATS),
)
EFFECTS: dict[Stage, Effect] = {"late": "fails", "unpredictable": "unknown", "silent": "wrong", "warning": "warning"}


def run_passes(network: Network) -> None:
    """Replay the importer's merges on the layers of a model of any format, and report what they get wrong."""
    for run_pass, formats in PASSES:
        if network.format in formats:
            run_pass(network)


def compile_network(context: ImportContext, findings: FindingCollector, nodes: Sequence[Node]) -> Network:
    computing = [node for node in nodes if not _is_constant(context, findings, node)]
    network = Network(context, findings, computing)
    check_capacity(network, nodes)
    check_quantizers(network, nodes)
    run_passes(network)
    if any(node.op == "Concat" and _has_outer_dims(network, node) for node in computing):
        network.batched_concats = batches.concats_in_batch_dim(network)
    for node in reversed(computing) if not context.profile.is_osrt else computing:
        _check_node(network, node)
    return network


def _has_outer_dims(network: Network, node: Node) -> bool:
    return max((network.shape(node.output) or ())[:CHANNELS], default=1) > 1


def _is_constant(context: ImportContext, findings: FindingCollector, node: Node) -> bool:
    """Whether the node is left out of the layers for having only constant inputs, which is mostly fatal."""
    if not context.is_constant_node(node) and node.output not in context.graph.constants:
        return False
    if node.op in QUANTIZERS:
        if context.profile.is_osrt and not context.prequantized:
            message = "without pre-quantised mode, TIDL cannot merge the quantisation of a weight"
            findings.report_fault(faults.QUANTIZED_MODEL, node, message)
    elif node.op != "Transpose":
        message = "all its inputs are constant; TIDL folds nothing, and takes it for an input without a shape"
        findings.report_fault(faults.CONSTANT_NODE, node, message)
    return True


def _check_node(network: Network, node: Node) -> None:
    """The model check on a node that is still a layer of its own type, then what the node alone gets wrong."""
    context = network.context
    if node in network.fused:
        return
    if node not in network.dissolved and (broken := list(context.broken_rules(node, "constraint", merged=True))):
        network.findings.report_rules(node, broken, "fails")
        return
    if node.domain or ("", node.op) in context.graph.functions:
        _report_shadowing(context, network.findings, node)
    for stage, effect in EFFECTS.items():
        broken = list(context.broken_rules(node, stage, merged=True))
        if node in network.batched_concats:
            broken = [(rule, seen) for rule, seen in broken if rule.finding != "outer-concat"]
        for rule, seen in broken:
            hidden = effect == "wrong" and _why_harmless(network, node, rule.finding)
            message = f"{seen}; {hidden}" if hidden else seen
            network.findings.add(rule.report("warning" if hidden else effect, node, message))
        if broken:
            break


def _why_harmless(network: Network, node: Node, name: str) -> str | None:
    """Why no value depends on a fault in this network, if none does."""
    if node.op == "PRelu" and node.input(0) in network.context.non_negative:
        return "here that changes nothing, as its input is never negative"
    if name == "wrong-default" and node.op.startswith("Reduce") and not shapes.shape_readers(network, node.output):
        return "here that changes only the shape, and no value"
    return None


def _report_shadowing(context: ImportContext, findings: FindingCollector, node: Node) -> None:
    function = context.graph.functions.get((node.domain, node.op))
    message = f"TIDL ignores its domain '{node.domain}', and runs its own {node.op}"
    if function is None:
        if node.op not in QUANTIZERS:
            findings.report_fault(faults.SHADOWED_OPERATOR, node, message, effect="unknown")
        return
    operators = context.profile.release.onnx
    body = [inner.op_type for inner in function.node]
    # A wrapper of the very operator that TIDL runs, as a Logistic around Sigmoid, does no harm.
    if body not in ([node.op], [operators[node.op].layer]) or function.node[0].attribute:
        findings.report_fault(faults.SHADOWED_OPERATOR, node, f"{message} instead of the local function")
