"""The stages of a prediction for a TFLite file."""

from tidlcheck.analysis.tflite.shapes import infer_shapes
from tidlcheck.graph import Graph
from tidlcheck.graph.tflite import CONVOLUTIONS
from tidlcheck.importer.collector import FindingCollector
from tidlcheck.importer.conclusion import conclude
from tidlcheck.importer.context import ImportContext
from tidlcheck.importer.frontends.soundness import check_soundness
from tidlcheck.importer.frontends.tflite.delegate import run_delegate
from tidlcheck.importer.frontends.tflite.setup import check_setup
from tidlcheck.importer.frontends.tflite.standalone import run_standalone
from tidlcheck.importer.prediction import Offload, Prediction
from tidlcheck.target import Profile

_WITH_WEIGHTS = (*CONVOLUTIONS, "TRANSPOSE_CONV", "FULLY_CONNECTED", "PRELU")


def run(graph: Graph, profile: Profile) -> Prediction:
    context = ImportContext.of(graph, profile, infer_shapes(graph))
    findings = FindingCollector(profile)
    check_soundness(context, findings, _WITH_WEIGHTS, must_be_sorted=True)
    if context.inferred.invalid:
        return conclude(context, findings.result(), Offload())
    check_setup(context, findings)
    run_flow = run_delegate if profile.is_osrt else run_standalone
    offload = run_flow(context, findings)
    return conclude(context, findings.result(), offload)
