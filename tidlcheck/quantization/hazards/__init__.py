"""What goes wrong in fixed point and can be told without data: the findings whose codes start with Q.

The checks look at the layers that the simulator would run. They read no large weights, and import no runtime.
"""

import dataclasses

from tidlcheck.findings import Finding, verdict_of
from tidlcheck.graph import Graph
from tidlcheck.importer import Prediction, predict
from tidlcheck.importer.releases import combine
from tidlcheck.target import Profile


def judge(graph: Graph, profile: Profile, earlier: Prediction | None = None) -> Prediction:
    """`predict`, which holds for float, with the findings on the target's fixed point.

    `earlier` is a result of `predict`, which spares another if it is for this graph and profile.
    """
    profile = profile.for_format(graph.format)
    if profile.neighbours:
        return combine([judge(graph, side) for side in profile.sides], profile)
    prediction = earlier
    if prediction is None or not prediction.is_for(graph, profile):
        prediction = predict(graph, profile)
    hazards = find_hazards(prediction, profile)
    if not hazards:
        return prediction
    findings = (*prediction.findings, *hazards)
    return dataclasses.replace(prediction, verdict=verdict_of(findings), findings=findings)


def find_hazards(prediction: Prediction, profile: Profile) -> tuple[Finding, ...]:
    """`profile` may differ from the prediction's in its options for calibration and mixed precision."""
    if profile.is_float or not prediction.subgraphs or prediction.verdict in ("unreadable", "fails"):
        return ()
    if any(found.name == "external-data" for found in prediction.findings):
        # lint never reads external weights, and TIDL does not get them either.
        return ()
    # A model with nothing to check is spared loading the checks.
    from tidlcheck.quantization.hazards.subgraphs import check_subgraphs

    if profile not in prediction.known_hazards:
        prediction.known_hazards[profile] = check_subgraphs(prediction, profile)
    return prediction.known_hazards[profile]
