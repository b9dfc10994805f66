"""Whether a model's findings lie in a detector's post-processing, and which ways out it has."""

from collections.abc import Sequence

from tidlcheck.findings import Finding, Postprocessing
from tidlcheck.findings.order import is_knock_on
from tidlcheck.graph import UNKNOWN, Graph
from tidlcheck.importer import Prediction
from tidlcheck.target import Profile

_LEAST_LAYERS_BEHIND = 2
"""A node with so many trained layers behind it is no post-processing. One may be a decoder's own Conv."""
_TRAINED = frozenset({"Conv", "ConvTranspose", "Gemm", "MatMul"})


def postprocessing_in(
    graph: Graph, prediction: Prediction, findings: Sequence[Finding], profile: Profile
) -> Postprocessing | None:
    """None unless the post-processing has a node that TIDL refuses, or gets wrong beyond a cure."""
    has_failed = prediction.verdict == "fails"
    troubled = {finding.output for finding in findings if finding.output and _calls_for_advice(finding, has_failed)}
    if graph.format != "onnx" or not troubled or not _is_any_near_the_end(graph, troubled):
        return None
    from tidlcheck.analysis.detectors.postprocessing import find_postprocessing
    from tidlcheck.analysis.shapes import infer_shapes

    # The prediction may be of the graph as ONNX Runtime's optimiser leaves it.
    inferred = prediction.context.inferred if prediction.context.graph is graph else infer_shapes(graph)
    nodes = () if inferred.invalid else tuple(node.output for node in find_postprocessing(graph, inferred))
    if troubled.isdisjoint(nodes):
        return None
    dynamic_inputs = tuple(name for name in graph.inputs if graph.stored.get(name, UNKNOWN).shape is None)
    if dynamic_inputs:
        return Postprocessing(nodes, None, dynamic_inputs)
    from tidlcheck.toolchain.meta_arch.write import has_prototxt

    return Postprocessing(nodes, has_prototxt(graph, profile))


def _calls_for_advice(finding: Finding, has_failed: bool) -> bool:
    if is_knock_on(finding):
        return False
    if finding.effect == "wrong":
        # A model that does not import is not checked for fixed point, where a decoding's worst faults lie.
        return has_failed or not finding.has_exact_fix
    return finding.effect in ("partial", "fails")


def _is_any_near_the_end(graph: Graph, outputs: set[str]) -> bool:
    """A quick test, which spares most other models the search."""
    layers_behind: dict[str, int] = dict.fromkeys(graph.outputs, 0)
    for node in reversed(graph.live_nodes):
        count = max(layers_behind.get(name, 0) for name in node.outputs)
        if node.output in outputs and count < _LEAST_LAYERS_BEHIND:
            return True
        if node.op in _TRAINED:
            count += 1
        for name in node.reads:
            layers_behind[name] = max(layers_behind.get(name, 0), count)
    return False
