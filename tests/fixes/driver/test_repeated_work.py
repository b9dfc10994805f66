"""`fix` reuses a prediction, but only for the graph and the profile that it was made for."""

import tidlcheck
from support.hazards import HAZARDS
from support.models import Net
from tidlcheck.formats import read_model
from tidlcheck.importer import predict
from tidlcheck.quantization import hazards
from tidlcheck.target.profile import resolve


def one_node(op):
    net = Net()
    net(op, net.conv(net.input(1, 2, 4, 4), 2, 2), name="last")
    return net.model()


def test_the_report_takes_the_last_prediction_of_the_search(monkeypatch):
    monkeypatch.setattr(hazards, "predict", None)
    assert tidlcheck.fix(one_node("Relu"), config=False).report.verdict == "accelerated"


def test_a_prediction_for_another_graph_or_profile_is_not_taken():
    graph, profile = read_model(one_node("Relu")), resolve()
    earlier = predict(graph, profile)
    assert hazards.judge(graph, profile, earlier) is earlier
    assert earlier.verdict == "accelerated"
    assert hazards.judge(read_model(one_node("Softsign")), profile, earlier).verdict == "partial"
    assert hazards.judge(graph, profile.with_options(deny_nodes=("last",)), earlier).verdict == "partial"


def test_hazards_are_remembered_for_each_profile():
    build, _ = HAZARDS["clipped-weights"]
    profile = resolve()
    prediction = predict(read_model(build(True)), profile)
    found = hazards.find_hazards(prediction, profile)
    assert "clipped-weights" in {hazard.name for hazard in found}
    assert hazards.find_hazards(prediction, profile) is found
    unclipped = hazards.find_hazards(prediction, profile.with_options(accuracy_level=2))
    assert "clipped-weights" not in {hazard.name for hazard in unclipped}
