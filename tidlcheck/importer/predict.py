"""The whole prediction for one model and one target."""

import dataclasses

from tidlcheck.findings import Finding, finding
from tidlcheck.graph import Graph
from tidlcheck.importer.faults import check_table
from tidlcheck.importer.prediction import Prediction
from tidlcheck.importer.releases import combine
from tidlcheck.model_formats import MODEL_FORMATS
from tidlcheck.target import Profile
from tidlcheck.target.options import lacking_options, without_lacking_options


def predict(graph: Graph, profile: Profile) -> Prediction:
    """Run the front end of the graph's format. For a release between two tables, run it for both."""
    profile = profile.for_format(graph.format)
    if lacking := lacking_options(profile):
        prediction = predict(graph, without_lacking_options(profile))
        return dataclasses.replace(prediction, findings=(*map(_not_applied, lacking.values()), *prediction.findings))
    if profile.neighbours:
        return combine([predict(graph, side) for side in profile.sides], profile)
    check_table(profile)
    return MODEL_FORMATS[graph.format].run_front_end(graph, profile)


def _not_applied(message: str) -> Finding:
    advice = "Leave it out, or use a later release. --deny-types works in every release with the runtimes."
    return finding("unmatched-option", "warning", None, f"{message}; it is not applied", "documented", help=advice)
