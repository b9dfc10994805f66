"""Running each check on each subgraph of a prediction."""

from collections.abc import Iterator, Mapping

from tidlcheck.errors import ModelError, SettingsError
from tidlcheck.findings import Finding
from tidlcheck.graph import Node
from tidlcheck.importer import Prediction
from tidlcheck.importer.collector import FindingCollector
from tidlcheck.importer.evidence import as_known
from tidlcheck.importer.layers.parameters import MergedNetwork, merged_as_one, view_of
from tidlcheck.quantization.hazards import clips, functions, joins, masks, parameters, quantizers, selections
from tidlcheck.quantization.hazards.survey import Survey
from tidlcheck.quantization.scheme import scheme_of
from tidlcheck.target import Profile

_CHECKS = (
    clips.check_clips,
    functions.check_norms,
    functions.check_tables,
    functions.check_global_pools,
    functions.check_scatters,
    functions.check_widths,
    functions.check_softmaxes,
    parameters.check_weights,
    parameters.check_constant_operands,
    masks.check_masks,
    joins.check_sizes,
    selections.check_top_values,
    selections.check_empty_canvases,
    selections.check_index_arithmetic,
    selections.check_index_outputs,
)
_PREQUANTIZED_CHECKS = (
    quantizers.check_depthwise_layers,
    quantizers.check_signs,
    quantizers.check_ranges,
    quantizers.check_biases,
    quantizers.check_bounds,
)
"""The file's own ranges take the place of calibration, so the other checks do not apply."""


def check_subgraphs(prediction: Prediction, profile: Profile) -> tuple[Finding, ...]:
    try:
        scheme = scheme_of(profile, prediction.context.prequantized)
    except SettingsError:
        # The file keeps its own scales, or the device has no such scale type.
        return ()
    collector = FindingCollector(profile)
    for network, stand_ins in networks_of(prediction):
        try:
            survey = Survey(network, scheme, collector, stand_ins, is_osrt=profile.is_osrt)
            for check in _PREQUANTIZED_CHECKS if scheme.prequantized else _CHECKS:
                check(survey)
        except ModelError:
            # A shape or a weight is missing, which has a finding of its own.
            continue
        except (LookupError, ValueError) as error:
            # A node that TIDL misreads, such as a Pow with a variable exponent, makes no layer, and has its finding.
            if prediction.verdict not in ("wrong", "unknown"):
                message = f"a subgraph could not be checked for fixed point ({type(error).__name__}: {error})"
                collector.report("not-judged", "warning", None, message, "inferred")
    return tuple(dict.fromkeys(as_known(found, profile) for found in collector.result()))


def networks_of(prediction: Prediction) -> Iterator[tuple[MergedNetwork, Mapping[Node, Node]]]:
    """Each with the model's node that a node of the network stands for, where that is another."""
    graph = prediction.context.graph
    if graph.format == "onnx":
        yield from ((view_of(network), {}) for network in prediction.networks)
    elif graph.format == "tflite":
        yield from _tflite_networks(prediction)


def _tflite_networks(prediction: Prediction) -> Iterator[tuple[MergedNetwork, Mapping[Node, Node]]]:
    from tidlcheck.graph.tflite import quantization
    from tidlcheck.quantization.tflite import as_onnx

    context = prediction.context
    if any(quantization(context.graph, node.output) for node in context.graph.nodes):
        return
    for nodes in prediction.subgraphs:
        try:
            converted, stand_ins = as_onnx(context.graph, context.inferred, nodes)
        except ModelError:
            # It has an operator that the simulator does not know.
            continue
        if converted.nodes:
            yield merged_as_one(converted, context.profile), stand_ins
