"""Compiling one network: the whole graph stand-alone, or one subgraph in osrt. There is no fallback from here on."""

import importlib
import pkgutil
from collections.abc import Sequence
from functools import cache

import numpy as np

from tidlcheck.graph import FORMATS, Format, Node
from tidlcheck.importer import faults
from tidlcheck.importer.collector import FindingCollector
from tidlcheck.importer.context import QUANTIZERS, ImportContext
from tidlcheck.importer.layers import capacity, model_check, passes
from tidlcheck.importer.layers.network import Network
from tidlcheck.importer.layers.passes import (
    Pass,
    activations,
    affines,
    centred_windows,
    false_shapes,
    fusions,
    identities,
    matrices,
    pad_merges,
    quantizers,
    reshapes,
    slices,
    unsupported_pads,
)

_ONNX: tuple[Format, ...] = ("onnx",)

# In the importer's order (tidl_optimizeNet), as each pass sees the result of those before it.
PASSES = (
    Pass(affines.convert_arithmetic, FORMATS),
    Pass(activations.merge_quantizers, _ONNX),
    Pass(fusions.fuse_shuffles, _ONNX),
    Pass(fusions.fuse_logits, _ONNX),
    Pass(fusions.fuse_layer_norms, _ONNX),
    Pass(fusions.fuse_gelus, _ONNX),
    Pass(fusions.fuse_silus, FORMATS),
    Pass(activations.merge_clips, FORMATS),
    Pass(pad_merges.merge_pads, FORMATS),
    Pass(unsupported_pads.merge_pads, FORMATS),
    Pass(centred_windows.check_centred_windows, ("tflite", "tensorflow")),
    Pass(false_shapes.check_false_shapes, _ONNX),
    Pass(fusions.fuse_swishes, _ONNX),
    Pass(fusions.fuse_patch_merging, _ONNX),
    Pass(slices.check_split_consumers, _ONNX),
    Pass(slices.join_slices, _ONNX),
    Pass(identities.remove_identities, FORMATS),
    Pass(activations.merge_relus, FORMATS),
    Pass(affines.merge_affines, FORMATS),
    Pass(pad_merges.check_negative_pads, _ONNX),
    Pass(activations.merge_relus, FORMATS),
    Pass(matrices.convert_matrix_layers, FORMATS),
    Pass(matrices.check_weighted_sums, _ONNX),
    Pass(identities.remove_unit_affines, FORMATS),
    Pass(identities.remove_unit_layers, FORMATS),
    Pass(affines.convert_depthwise_scales, FORMATS),
    Pass(matrices.convert_pooled_convs, _ONNX),
    Pass(reshapes.check_flattens, _ONNX),
    Pass(affines.fold_into_convs, FORMATS),
    Pass(capacity.check_layer_count, FORMATS),
)


@cache
def all_passes() -> tuple[Pass, ...]:
    """PASSES, and then the final checks, which register themselves when their modules are imported."""
    for module in pkgutil.iter_modules(passes.__path__):
        importlib.import_module(f"{passes.__name__}.{module.name}")
    final_checks = sorted(passes.FINAL_CHECKS, key=lambda step: step.run.__module__)
    return (*PASSES, *final_checks)


def run_passes(network: Network) -> None:
    """Replay the importer's merges on the layers of a model of any format, and report what they get wrong."""
    # A model's constants may well overflow, or divide by zero.
    with np.errstate(all="ignore"):
        for step in all_passes():
            if network.format in step.formats:
                step.run(network)


def compile_network(context: ImportContext, findings: FindingCollector, nodes: Sequence[Node]) -> Network:
    """Make layers of ONNX nodes that the importer has accepted, and judge them."""
    constant_nodes = [node for node in nodes if _makes_a_constant(context, node)]
    left_out = set(constant_nodes)
    network = Network(context, findings, [node for node in nodes if node not in left_out])
    for node in constant_nodes:
        _check_constant_node(network, node)
    capacity.check_capacity(network, nodes)
    quantizers.check_quantizers(network, nodes)
    run_passes(network)
    model_check.check_nodes(network)
    return network


def _makes_a_constant(context: ImportContext, node: Node) -> bool:
    return context.is_constant_node(node) or node.output in context.graph.constants


def _check_constant_node(network: Network, node: Node) -> None:
    """The importer reads a constant through a Transpose, and through quantisers. It folds nothing else."""
    if node.op in QUANTIZERS:
        if network.context.profile.is_osrt and not network.context.prequantized:
            message = "without pre-quantised mode, TIDL cannot merge the quantisation of a weight"
            network.report(faults.QUANTIZED_MODEL, node, message)
    elif node.op != "Transpose":
        message = "all its inputs are constant; TIDL folds nothing, and takes it for an input without a shape"
        network.report(faults.CONSTANT_NODE, node, message)
