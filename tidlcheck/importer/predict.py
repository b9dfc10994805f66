"""The whole prediction for one model and one target."""

from tidlcheck.graph import Graph
from tidlcheck.importer.faults import check_table
from tidlcheck.importer.prediction import Prediction
from tidlcheck.importer.releases import combine
from tidlcheck.model_formats import MODEL_FORMATS
from tidlcheck.target import Profile


def predict(graph: Graph, profile: Profile) -> Prediction:
    """Run the front end of the graph's format. For a release between two tables, run it for both."""
    profile = profile.for_format(graph.format)
    if profile.neighbours:
        return combine([predict(graph, side) for side in profile.sides], profile)
    check_table(profile)
    return MODEL_FORMATS[graph.format].run_front_end(graph, profile)
